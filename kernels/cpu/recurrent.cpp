// The recurrent operators. A task is 32 rows of one head's state, or one channel of a convolution.
#include "common/recurrent/convolution.hpp"
#include "common/recurrent/delta_rule.hpp"
#include "common/recurrent/ssm.hpp"
#include "cpu/kernel.hpp"

namespace kvgate::kernels::cpu {
namespace {

using namespace recurrent;

template <class Rule>
KVGATE_VECTORISED void advance_tile(const Rule& rule, int64_t task) {
  advance_rows<OneLane>(rule, task);
}

template <class Rule>
void advance(const Rule& rule) {
  parallel_for(rule.template tasks<OneLane>(), rule.work(),
               [&](int64_t task) { advance_tile(rule, task); });
}

void advance(const Convolution& rule) {
  parallel_for(rule.tasks(), rule.work(), [&](int64_t task) { convolve_channel(rule, task); });
}

template <class Rule>
struct Recurrent {
  Needs query(const Call& call) {
    [[maybe_unused]] const Rule valid(call);
    return {};
  }

  void plan(const Call& call) { check_slots(call, Rule(call)); }

  void run(const Call& call) {
    const Rule rule(call);
    launch(call, rule.device, [rule] { advance(rule); });
  }
};

template <class Rule>
bool add_recurrent() {
  static const std::string features = features_with(Rule::own_features);
  return add<Recurrent<Rule>>(Rule::op, features.c_str(), "determinism=batch_invariant");
}

const bool recurrent_added =
    add_recurrent<DeltaRule>() && add_recurrent<Ssm>() && add_recurrent<Convolution>();

}  // namespace
}  // namespace kvgate::kernels::cpu
