// Mistakes in which keys a row uses: some are dropped or doubled, or are not its own.
#include <algorithm>
#include <cmath>
#include <set>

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

// How far the kernel's row is from the answer with the keys from `begin` to `end` counted
// `extra` times more, and with other keys of this mass and mean value added.
double distance_with(const Evidence& evidence, const Sums& begin, const Sums& end, double extra,
                     double added_mass = 0, std::span<const double> added = {}) {
  const double mass = 1 + extra * (end.mass - begin.mass) + added_mass;
  // What is left is lost in the rounding of the difference.
  if (mass < 1e-12) return ref::infinity;
  const double inverse = 1 / mass;
  double sum = 0;
  for (std::size_t d = 0; d < evidence.got.size(); ++d) {
    const double out = evidence.answer.out[d] + extra * (end.out[d] - begin.out[d]) +
                       (added.empty() ? 0 : added_mass * added[d]);
    sum += (out * inverse - evidence.got[d]) * (out * inverse - evidence.got[d]);
  }
  return std::sqrt(sum);
}

// The run of keys whose loss or doubling comes nearest to the kernel's row.
class RunSearch {
 public:
  explicit RunSearch(const Evidence& evidence) : evidence_(evidence) {}

  void consider(const Sums& begin, const Sums& end) {
    if (end.mass == begin.mass) return;
    // Keys of little weight fit as well in a run as out of it, so a run must do clearly better.
    const double handicap = end.key - begin.key > 1 ? 1.2 : 1;
    for (const double extra : {-1.0, 1.0}) {
      const double distance = distance_with(evidence_, begin, end, extra);
      if (handicap * distance < best_.score) {
        best_ = {handicap * distance, distance, begin.key, end.key, extra > 0};
      }
    }
  }

  std::optional<Explanation> explanation() const {
    if (!evidence_.is_near(best_.distance)) return std::nullopt;
    const auto name = [&](Index key) { return evidence_.inputs.key_name(evidence_.row, key); };
    return Explanation{
        best_.doubled ? "keys are counted twice" : "keys are dropped",
        name(best_.begin) + (best_.end > best_.begin + 1 ? " to " + name(best_.end - 1) : "")};
  }

 private:
  struct Run {
    double score = ref::infinity;
    double distance = ref::infinity;
    Index begin = 0;
    Index end = 0;
    bool doubled = false;
  };

  const Evidence& evidence_;
  Run best_;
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
  attention.window = 0;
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
  double best = ref::infinity;
  std::string detail;
  for (Index step = 0; step < inputs.table().batch() && budget > 0; ++step) {
    const Index request = (evidence.row.request + step) % inputs.table().batch();
    for (Index at = 0; at < inputs.table().length(request) && budget-- > 0; at += page_size) {
      ref::AttentionRow page;
      for (std::size_t i = 1; i < edges.size(); ++i) {
        const Index keys = edges[i].key - edges[i - 1].key;
        if (page.keys != keys) page = ask_page(evidence, inputs, request, at, keys);
        const double distance =
            distance_with(evidence, edges[i - 1], edges[i], -1, std::exp(page.lse - lse), page.out);
        if (!(distance < best)) continue;
        best = distance;
        detail = fmt::format("page {} of request {} in place of its page {}", at / page_size,
                             request, edges[i - 1].key / page_size);
      }
    }
  }
  if (!evidence.is_near(best)) return std::nullopt;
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

  RunSearch search(evidence);
  std::map<Index, Sums> block_starts;
  for (const Index size : sizes) block_starts[size] = first;
  walk_keys(evidence, [&](const Sums& sums) {
    for (auto& [size, start] : block_starts) {
      if (sums.key % size != 0 && sums.key != last.key) continue;
      search.consider(start, sums);
      start = sums;
    }
    search.consider(first, sums);
    search.consider(sums, last);
  });
  return search.explanation();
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
