#include "harness/operators/recurrent/drift.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "harness/operators/recurrent/state_pool.hpp"

namespace kvgate::harness {
namespace {

class RecurrentDrift final : public Drift {
 public:
  explicit RecurrentDrift(const RecurrentOperator& op) : op_(op) {}

  void step(const Problem& before) override {
    const StateView pool(before);
    for (const StateRequest& request : read_requests(before)) {
      for (Index head = 0; request.is_live() && head < pool.heads; ++head) {
        const auto path = op_.advance(before, request, head, exact(pool, request.source, head),
                                      {.drafts = before.uses("drafts")});
        for (std::size_t t = 0; t < request.targets.size(); ++t) {
          if (!StateRequest::is_slot(request.targets[t])) continue;
          std::ranges::copy(path.states[t].values, exact(pool, request.targets[t], head).begin());
        }
      }
    }
  }

  double of(const Problem& after) const override {
    const StateView pool(after);
    double errors = 0;
    double squares = 0;
    for (const auto& [place, values] : states_) {
      const auto got = pool.read(place.first, place.second);
      for (std::size_t i = 0; i < values.size(); ++i) {
        errors += (got[i] - values[i]) * (got[i] - values[i]);
        squares += values[i] * values[i];
      }
    }
    return squares > 0 ? std::sqrt(errors / squares) : 0;
  }

 private:
  // A slot that no step has used yet is as the pool has it.
  std::vector<double>& exact(const StateView& pool, Index slot, Index head) {
    auto& state = states_[{slot, head}];
    if (state.empty()) state = pool.read(slot, head);
    return state;
  }

  const RecurrentOperator& op_;
  std::map<std::pair<Index, Index>, std::vector<double>> states_;  // By slot and head.
};

}  // namespace

std::unique_ptr<Drift> follow_recurrent(const RecurrentOperator& op) {
  return std::make_unique<RecurrentDrift>(op);
}

}  // namespace kvgate::harness
