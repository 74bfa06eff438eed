#include "harness/operators/attention/answers.hpp"

#include <algorithm>

#include "harness/operators/attention/masks.hpp"

namespace kvgate::harness {
namespace {

// The reference keeps three doubles for each key of each row that it is working on.
constexpr Index most_scores = Index{1} << 20;

// Rows that have one list of keys: a range of tokens by a range of heads.
struct Group {
  QueryRow first;
  Index tokens;
  Index heads;
  Index keys;  // That any of them reads.
};

std::vector<Group> groups_of(const AttentionInputs& inputs) {
  const QueryIndex& index = inputs.index();
  const auto sharing = inputs.sharing();
  const ref::Horizon horizon = horizon_of(inputs.problem());
  std::vector<Group> groups;
  for (Index request = 0; request < index.batch(); ++request) {
    for (Index token = 0; token < index.tokens(request); token += sharing.tokens) {
      const Index tokens = std::min(sharing.tokens, index.tokens(request) - token);
      for (Index head = 0; head < index.heads(); head += sharing.heads) {
        const Index keys = horizon.reach(inputs.keys({request, token, head}), tokens);
        groups.push_back({{request, token, head}, tokens, sharing.heads, keys});
      }
    }
  }
  return groups;
}

// The answer takes two products and its bounds four more.
double flops_of(const std::vector<Group>& groups, const Problem& problem) {
  const Tensor* q = problem.find("q");
  const Index qk_dim = q == nullptr ? 0 : q->shape.back();
  const Index v_dim = problem.tensor("out").shape.back();
  double scores = 0;
  for (const Group& g : groups) scores += static_cast<double>(g.tokens * g.heads) * g.keys;
  return scores * static_cast<double>(4 * qk_dim + 8 * v_dim);
}

// A request's `kept` heads differ from the last one's. They are neighbours, so that few KV heads
// are read, unless all heads share their keys.
bool is_kept(const Group& group, Index head, Index heads, Index kept) {
  const Index request = group.first.request;
  if (group.heads == heads) return (head + heads - request % heads) * kept % heads < kept;
  return (head + heads - request * kept % heads) % heads < kept;
}

std::vector<std::vector<QueryRow>> cut_into_tasks(const std::vector<Group>& groups, Index heads,
                                                  Index kept) {
  std::vector<std::vector<QueryRow>> tasks;
  for (const Group& group : groups) {
    const auto& [first, tokens, group_heads, keys] = group;
    const Index most_rows = std::clamp<Index>(most_scores / (keys + 1), 16, 64);
    Index rows = 0;
    for (Index token = first.token; token < first.token + tokens; ++token) {
      for (Index head = first.head; head < first.head + group_heads; ++head) {
        if (!is_kept(group, head, heads, kept)) continue;
        if (rows++ % most_rows == 0) tasks.emplace_back();
        tasks.back().push_back({first.request, token, head});
      }
    }
  }
  return tasks;
}

}  // namespace

std::vector<ref::AttentionRow> attention_answers(const AttentionInputs& inputs,
                                                 const ref::Arithmetic& arithmetic,
                                                 double max_flops) {
  const QueryIndex& index = inputs.index();
  const auto groups = groups_of(inputs);
  const double flops = flops_of(groups, inputs.problem());
  const double share = flops > max_flops ? max_flops / flops : 1;
  const auto kept = std::max<Index>(share * static_cast<double>(index.heads()), 1);
  const auto tasks = cut_into_tasks(groups, index.heads(), kept);

  std::vector<ref::AttentionRow> answers(index.rows());
#pragma omp parallel for schedule(dynamic) if (flops > 16.0 * least_threaded_work)
  for (const auto& task : tasks) {
    auto rows = ref::attend(inputs.attention(task), arithmetic);
    for (std::size_t i = 0; i < task.size(); ++i) {
      answers[index.number(task[i])] = std::move(rows[i]);
    }
  }
  return answers;
}

}  // namespace kvgate::harness
