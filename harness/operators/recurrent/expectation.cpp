#include "harness/operators/recurrent/expectation.hpp"

#include <cstring>
#include <set>

#include "harness/operators/common/verdicts.hpp"
#include "harness/operators/recurrent/state_pool.hpp"
#include "harness/tensors/gaps.hpp"

namespace kvgate::harness {
namespace {

Finding stray_write(const std::string& cause, Index slot) {
  return {"wrong_value",
          "state_cache: " + cause,
          fmt::format("wrong value: {}: state_cache at slot {}", cause, slot),
          {{"tensor", "state_cache"}, {"slot", slot}}};
}

// The first changed byte outside the slots that the requests write.
std::optional<Finding> find_foreign_slot(const Problem& before, const Problem& after,
                                         const std::vector<StateRequest>& requests,
                                         bool null_is_scratch) {
  const Tensor& pool = before.tensor("state_cache");
  std::set<Index> written{pool.shape[0]};
  if (null_is_scratch) written.insert(0);
  for (const auto& request : requests) {
    std::ranges::copy_if(request.targets, std::inserter(written, written.end()),
                         StateRequest::is_slot);
  }
  const Index state_bytes = pool.elements() / pool.shape[0] * element_bytes(pool.dtype);
  Index from = 0;
  for (const Index slot : written) {
    const ByteRange between{from, pool.offset_of({slot})};
    from = between.end + state_bytes;
    const auto at = first_change(before.buffer_of(pool), after.buffer_of(pool), between);
    if (!at) continue;
    const Index changed = *at / pool.offset_of({1});
    return stray_write(
        changed == 0 ? "the reserved slot is written" : "a slot that no token writes is changed",
        changed);
  }
  return std::nullopt;
}

// The element of one head of one request that takes the largest share of its bound.
struct HeadVerdict {
  double share = 0;
  Mismatch mismatch = {};
};

class RecurrentExpectation final : public Expectation {
 public:
  RecurrentExpectation(const RecurrentOperator& op, const Problem& problem,
                       const Declaration& declaration)
      : null_is_scratch_(declaration.text("null_slot") == "scratch") {
    const StateView pool(problem);
    const auto requests = read_requests(problem);
    const ref::StateArithmetic arithmetic{
        .output = format_of(problem.tensor("out").dtype),
        .state = pool.format,
        .drafts = problem.uses("drafts"),
        .rounded_carry = declaration.text("carry") == "rounded",
        .rounded_products = declaration.text("products") == "rounded"};
    heads_ = pool.heads;
    paths_.resize(requests.size() * heads_);
    threaded_ = std::ssize(paths_) * pool.rows * pool.columns > least_threaded_work;
#pragma omp parallel for schedule(dynamic) if (threaded_)
    for (Index i = 0; i < std::ssize(paths_); ++i) {
      const StateRequest& request = requests[i / heads_];
      if (!request.is_live()) continue;
      paths_[i] = op.advance(problem, request, i % heads_, pool.read(request.source, i % heads_),
                             arithmetic);
    }
  }

  Judgement judge(const Problem& before, const Problem& after) const override {
    const auto requests = read_requests(before);
    std::vector<HeadVerdict> outs(paths_.size());
    std::vector<HeadVerdict> states(paths_.size());
#pragma omp parallel for schedule(dynamic) if (threaded_)
    for (Index i = 0; i < std::ssize(paths_); ++i) {
      outs[i] = judge_outs(before, after, requests[i / heads_], i);
      states[i] = judge_states(before, after, requests[i / heads_], i);
    }
    Judgement judgement{.finding = find_foreign_slot(before, after, requests, null_is_scratch_)};
    for (const auto* verdicts : {&outs, &states}) {
      const auto summary = summarise(*verdicts, [](const HeadVerdict& one) { return one.share; });
      judgement.bound_share = std::max(judgement.bound_share, summary.share);
      if (judgement.finding || summary.wrong == 0) continue;
      judgement.finding = finding_of((*verdicts)[summary.worst].mismatch);
      count_rows(*judgement.finding, summary.wrong, std::ssize(paths_));
    }
    return judgement;
  }

  std::vector<std::uint64_t> digests(const Problem& after) const override {
    const auto requests = read_requests(after);
    const StateView pool(after);
    std::vector<std::uint64_t> hashes(requests.size());
    for (Index i = 0; i < std::ssize(paths_); ++i) {
      const StateRequest& request = requests[i / heads_];
      auto& hash = hashes[i / heads_];
      for (Index token = 0; token < std::ssize(paths_[i].outs); ++token)
        hash = digest(hash, read_token(after, "out", request, token, i % heads_));
      for (std::size_t t = 0; t < request.targets.size(); ++t) {
        if (!StateRequest::is_slot(request.targets[t])) continue;
        const auto state = pool.read(request.targets[t], i % heads_);
        hash = digest(hash, std::span(state).first(paths_[i].states[t].values.size()));
      }
    }
    return hashes;
  }

 private:
  HeadVerdict judge_outs(const Problem& before, const Problem& after, const StateRequest& request,
                         Index path) const {
    const Index head = path % heads_;
    const Tensor& out = after.tensor("out");
    HeadVerdict verdict;
    for (Index token = 0; token < std::ssize(paths_[path].outs); ++token) {
      const auto& [values, bounds] = paths_[path].outs[token];
      const auto got = read_token(after, "out", request, token, head);
      const auto [share, i] = worst_of(got, values, bounds);
      if (share <= verdict.share) continue;
      const Index bytes = element_bytes(out.dtype);
      const bool untouched =
          std::memcmp(token_data(before, out, request, token, head) + i * bytes,
                      token_data(after, out, request, token, head) + i * bytes, bytes) == 0;
      Place place{{"request", path / heads_}, {"token", token}};
      if (out.shape.size() == 4) place.emplace_back("head", head);
      place.emplace_back("channel", i);
      verdict = {share, {"out", place, got[i], values[i], bounds[i], untouched}};
    }
    return verdict;
  }

  HeadVerdict judge_states(const Problem& before, const Problem& after, const StateRequest& request,
                           Index path) const {
    const Index head = path % heads_;
    const StateView given(before);
    const StateView left(after);
    HeadVerdict verdict;
    for (std::size_t t = 0; t < request.targets.size(); ++t) {
      const Index slot = request.targets[t];
      if (!StateRequest::is_slot(slot)) continue;
      const auto is_same = [&](Index i) {
        const Index row = i / left.columns;
        return std::memcmp(given.data(slot, head, row, i % left.columns),
                           left.data(slot, head, row, i % left.columns),
                           ref::bytes_of(left.format)) == 0;
      };
      const auto place_of = [&](Index i) {
        Place place{{"request", path / heads_}, {"slot", slot}};
        if (left.tensor.shape.size() == 4) place.emplace_back("head", head);
        place.insert(place.end(), {{"row", i / left.columns}, {"column", i % left.columns}});
        return place;
      };
      const auto& [values, bounds] = paths_[path].states[t];
      const auto got = left.read(slot, head);
      const auto [share, i] = worst_of(std::span(got).first(values.size()), values, bounds);
      if (share > verdict.share) {
        // An element of the old state may be left as it was by a kernel that computes it wrongly.
        const bool untouched = is_same(i) && is_same(0) && is_same(std::ssize(values) - 1);
        verdict = {share, {"state_cache", place_of(i), got[i], values[i], bounds[i], untouched}};
      }
      for (Index kept = std::ssize(values); kept < std::ssize(got); ++kept) {
        if (is_same(kept)) continue;
        return {endless_share,
                {"state_cache", place_of(kept), got[kept], given.read(slot, head)[kept]}};
      }
    }
    return verdict;
  }

  bool null_is_scratch_;
  bool threaded_ = false;
  Index heads_ = 0;
  std::vector<ref::Trajectory> paths_;  // By request, then head. Empty unless it is live.
};

}  // namespace

std::unique_ptr<Expectation> expect_recurrent(const RecurrentOperator& op, const Problem& problem,
                                              const Declaration& declaration) {
  return std::make_unique<RecurrentExpectation>(op, problem, declaration);
}

}  // namespace kvgate::harness
