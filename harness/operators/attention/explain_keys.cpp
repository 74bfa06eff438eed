// Mistakes in which keys a row uses: some are dropped or doubled, or are not its own.
#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

#include "harness/operators/attention/evidence.hpp"
#include "harness/operators/attention/paged_inputs.hpp"

namespace kvgate::harness {
namespace {

// Limits on the search for a page that stands in for another.
constexpr Index most_foreign_keys = Index{1} << 16;
constexpr Index most_page_pairs = Index{1} << 18;

// Of the keys before some key: the sum of p, and that of p v.
struct Sums {
  Index key = 0;
  double mass = 0;
  std::vector<double> out;
};

// Calls visit(sums) before each key that the row may see, and after the last.
void walk_keys(const Evidence& evidence, const std::function<void(const Sums&)>& visit) {
  const ref::Attention attention = evidence.attention();
  const auto [first, p] = ref::probabilities(attention, evidence.arithmetic);
  Sums sums{first, 0, std::vector<double>(attention.v_dim)};
  std::vector<double> value(attention.v_dim);
  visit(sums);
  for (const double weight : p) {
    attention.load_value(sums.key++, value);
    sums.mass += weight;
    for (std::size_t d = 0; d < value.size(); ++d) sums.out[d] += weight * value[d];
    visit(sums);
  }
}

// The answer with the keys from `begin` to `end` counted `extra` times more, and with other keys of
// this mass and mean value added.
struct Edit {
  const Sums& begin;
  const Sums& end;
  double extra;
  double added_mass = 0;
  std::span<const double> added = {};

  double mass() const { return 1 + extra * (end.mass - begin.mass) + added_mass; }
  // Before the division by the mass.
  double sum(const ref::AttentionRow& answer, std::size_t d) const {
    return answer.out[d] + extra * (end.out[d] - begin.out[d]) +
           (added.empty() ? 0 : added_mass * added[d]);
  }
};

// Keeps the edit that comes nearest to the kernel's row.
class EditSearch {
 public:
  explicit EditSearch(const Evidence& evidence) : evidence_(evidence) {}

  // True if it is the nearest so far, its distance being multiplied by `handicap`.
  bool offer(const Edit& edit, double handicap = 1) {
    // Any less is lost in the rounding of the difference.
    if (edit.mass() < 1e-12) return false;
    const double inverse = 1 / edit.mass();
    const std::vector<double>& got = evidence_.got;
    double squares = 0;
    for (std::size_t d = 0; d < got.size(); ++d) {
      const double error = edit.sum(evidence_.answer, d) * inverse - got[d];
      squares += error * error;
    }
    const double score = handicap * std::sqrt(squares);
    if (!(score < score_)) return false;
    score_ = score;
    keep(edit);
    return true;
  }

  // Its distance, with its handicap.
  double score() const { return score_; }
  bool found() const { return score_ < ref::infinity && evidence_.matches(best_); }

 private:
  // Its bound is a rough one, from that of the right answer.
  void keep(const Edit& edit) {
    best_ = evidence_.answer;
    const double widening = 2 * std::max(1 / edit.mass(), 1.0);
    for (std::size_t d = 0; d < best_.out.size(); ++d) {
      best_.out[d] = edit.sum(evidence_.answer, d) / edit.mass();
      best_.bound[d] *= widening;
    }
  }

  const Evidence& evidence_;
  double score_ = ref::infinity;
  ref::AttentionRow best_;
};

std::optional<Explanation> try_other_heads(const Evidence& evidence, const CachedInputs& inputs) {
  const Index heads = inputs.k().heads;
  const Index own = evidence.row.head / inputs.group();
  for (const Index head : std::set<Index>{0, evidence.row.head % heads, (own + 1) % heads,
                                          (own + heads - 1) % heads}) {
    const auto attention = inputs.attention({&evidence.row, 1}, inputs.list(evidence.row), head);
    if (head == own || !evidence.matches(evidence.ask(attention))) continue;
    return Explanation{"a query uses the wrong KV head",
                       fmt::format("{} in place of {}", head, own)};
  }
  return std::nullopt;
}

std::optional<Explanation> try_other_lists(const Evidence& evidence, const PagedInputs& inputs) {
  const auto matches = [&](const KeyList& list) {
    const Index head = evidence.row.head / inputs.group();
    return evidence.matches(evidence.ask(inputs.attention({&evidence.row, 1}, list, head)));
  };
  const KeyList own = inputs.list(evidence.row);
  const Index tail = round_up(own.keys, inputs.k().page_size) - own.keys;
  for (const Index more : std::set<Index>{std::min<Index>(tail, 1), tail}) {
    const auto position = [&](Index token) { return own.position(token) + more; };
    if (more == 0 || !matches({own.keys + more, own.row, position})) continue;
    return Explanation{"unused cache leaks into the result",
                       fmt::format("{} keys past the length of {}", more, own.keys)};
  }
  const auto k_pages = [&](Index key, Index) { return own.row(key, 0); };
  if (inputs.problem().uses("interleaved_table") && matches({own.keys, k_pages, own.position})) {
    return Explanation{"V is read from the pages of K"};
  }
  const Index request = evidence.row.request;
  for (const Index other : std::set<Index>{0, request - 1, request + 1}) {
    if (other == request || other < 0 || other >= inputs.table().batch()) continue;
    const KeyList list = inputs.list({other, 0, 0});
    const Index room = round_up(list.keys, inputs.k().page_size);
    if (room < own.keys || !matches({own.keys, list.row, own.position})) continue;
    return Explanation{"a request reads another's pages",
                       fmt::format("those of request {}", other)};
  }
  return std::nullopt;
}

// The first `keys` of one page of some request, as the wrong row would see them.
ref::AttentionRow ask_page(const Evidence& evidence, const PagedInputs& inputs, Index request,
                           Index first, Index keys) {
  const KeyList list{
      keys, [&](Index key, Index side) { return inputs.table().row(request, first + key, side); },
      [keys](Index) { return keys - 1; }};
  auto attention = inputs.attention({&evidence.row, 1}, list, evidence.row.head / inputs.group());
  attention.horizon = {};
  attention.queries.front().sink = -ref::infinity;
  attention.queries.front().tree.clear();
  return evidence.ask(attention);
}

// Tries each page of the batch in place of each of the row's own.
std::optional<Explanation> try_other_pages(const Evidence& evidence, const PagedInputs& inputs) {
  const Index page_size = inputs.k().page_size;
  if (inputs.problem().uses("alibi") || evidence.answer.keys > most_foreign_keys) return {};
  const Index end = inputs.list(evidence.row).position(evidence.row.token) + 1;
  std::vector<Sums> edges;
  walk_keys(evidence, [&](const Sums& sums) {
    if (edges.empty() || sums.key % page_size == 0 || sums.key == end) edges.push_back(sums);
  });
  const double lse = evidence.answer.denominator;
  Index budget = std::min(most_foreign_keys / page_size, most_page_pairs / std::ssize(edges));
  EditSearch search(evidence);
  std::string detail;
  for (Index step = 0; step < inputs.table().batch() && budget > 0; ++step) {
    const Index request = (evidence.row.request + step) % inputs.table().batch();
    for (Index at = 0; at < inputs.table().length(request) && budget-- > 0; at += page_size) {
      ref::AttentionRow page;
      for (std::size_t i = 1; i < edges.size(); ++i) {
        const Index keys = edges[i].key - edges[i - 1].key;
        if (page.keys != keys) page = ask_page(evidence, inputs, request, at, keys);
        if (!search.offer({edges[i - 1], edges[i], -1, std::exp(page.lse - lse), page.out}))
          continue;
        detail = fmt::format("page {} of request {} in place of its page {}", at / page_size,
                             request, edges[i - 1].key / page_size);
      }
    }
  }
  if (!search.found()) return std::nullopt;
  return Explanation{"a wrong page is read", detail};
}

}  // namespace

// Tries each key, each aligned block of a usual size, and all keys before or after each.
std::optional<Explanation> explain_by_lost_keys(const Evidence& evidence) {
  std::set<Index> sizes{1, 16, 32, 64, 128, 256, 512};
  if (const auto* paged = dynamic_cast<const PagedInputs*>(&evidence.inputs)) {
    sizes.insert(paged->k().page_size);
  }
  Sums first;
  Sums last;
  walk_keys(evidence, [&](const Sums& sums) { (first.out.empty() ? first : last) = sums; });
  if (last.out.empty()) return std::nullopt;

  EditSearch search(evidence);
  std::tuple<Index, Index, double> best;
  const auto consider = [&](const Sums& begin, const Sums& end) {
    // Keys of little weight fit as well in a run as out of it, so a run must do clearly better.
    const double handicap = end.key - begin.key > 1 ? 1.2 : 1;
    for (const double extra : {-1.0, 1.0}) {
      if (end.mass > begin.mass && search.offer({begin, end, extra}, handicap)) {
        best = {begin.key, end.key - 1, extra};
      }
    }
  };
  std::map<Index, Sums> block_starts;
  for (const Index size : sizes) block_starts[size] = first;
  walk_keys(evidence, [&](const Sums& sums) {
    for (auto& [size, start] : block_starts) {
      if (sums.key % size != 0 && sums.key != last.key) continue;
      consider(start, sums);
      start = sums;
    }
    consider(first, sums);
    consider(sums, last);
  });
  if (!search.found()) return std::nullopt;
  const auto [from, to, extra] = best;
  const auto name = [&](Index key) { return evidence.inputs.key_name(evidence.row, key); };
  return Explanation{extra > 0 ? "keys are counted twice" : "keys are dropped",
                     name(from) + (to > from ? " to " + name(to) : ""), "", search.score()};
}

std::optional<Explanation> explain_by_foreign_keys(const Evidence& evidence) {
  const auto* cached = dynamic_cast<const CachedInputs*>(&evidence.inputs);
  if (cached == nullptr) return std::nullopt;
  if (auto found = try_other_heads(evidence, *cached)) return found;
  const auto* paged = dynamic_cast<const PagedInputs*>(cached);
  if (paged == nullptr) return std::nullopt;
  if (auto found = try_other_lists(evidence, *paged)) return found;
  return try_other_pages(evidence, *paged);
}

}  // namespace kvgate::harness
