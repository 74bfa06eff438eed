// The recurrent operators: the plain kernels' loops, with one of their formulas replaced.
#include "common/recurrent/convolution.hpp"
#include "common/recurrent/delta_rule.hpp"
#include "common/recurrent/ssm.hpp"
#include "faults/runtime/planted.hpp"

namespace KVGATE_FAULTS {
namespace {

#ifdef __CUDACC__
using StateLanes = recurrent::WarpLanes;
#else
using StateLanes = recurrent::OneLane;
#endif

KVGATE_TEAM float rounded_to(kvgate_dtype dtype, float value) {
  return with_format(dtype, [&](auto format) { return format.decode(format.encode(value)); });
}

// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): the loops are templates.

// The faults of finding a request's state, which any of the operators may have.
template <class Rule>
struct WithSlotFaults : Rule {
  WithSlotFaults(const Call& call, Fault fault) : Rule(call), fault(fault) {}

  KVGATE_TEAM int last_accepted(int request) const {
    const bool ignored = fault == Fault::accepted_ignored || fault == Fault::window_unshifted;
    return ignored ? 0 : Rule::last_accepted(request);
  }
  KVGATE_TEAM int slot(int request, int entry) const {
    const int given = Rule::slot(request, entry);
    return fault == Fault::padding_clamped ? larger(given, 0) : given;
  }
  KVGATE_TEAM bool is_padding(int slot) const {
    const bool takes_zero = fault == Fault::null_slot_followed || fault == Fault::padding_clamped;
    return takes_zero ? slot < 0 : Rule::is_padding(slot);
  }
  KVGATE_TEAM int64_t slot_offset(int slot) const {
    const int64_t offset = Rule::slot_offset(slot);
    return fault == Fault::slot_offset_32 ? static_cast<uint32_t>(offset) : offset;
  }

  Fault fault;
};

struct FaultyDeltaRule : WithSlotFaults<recurrent::DeltaRule> {
  using WithSlotFaults::WithSlotFaults;

  // Only in the path for one token, so that a speculative step disagrees with it.
  KVGATE_TEAM float strength(recurrent::Token token, int head) const {
    const float beta = DeltaRule::strength(token, head);
    return fault == Fault::beta_rounded && most_tokens == 1 ? rounded_to(b.dtype, beta) : beta;
  }

  KVGATE_TEAM float decay(recurrent::Token token, int head, int column) const {
    const float x = gate_input(token, head, column);
    if (fault != Fault::softplus_overflow || lower_bound < 0.0f) return decay_of(head, x);
    return expf(-expf(a_log[head]) * logf(1.0f + expf(x)));
  }
};

using FaultySsm = WithSlotFaults<recurrent::Ssm>;

struct FaultyConvolution : WithSlotFaults<recurrent::Convolution> {
  using WithSlotFaults::WithSlotFaults;

  KVGATE_TEAM float product(float weight, float input) const {
    const bool rounds = fault == Fault::products_rounded && x.dtype == KVGATE_BF16;
    return rounds ? rounded_to(x.dtype, weight * input) : weight * input;
  }
};

// NOLINTEND(bugprone-derived-method-shadowing-base-method)

template <class Rule>
struct AdvanceStates {
  using Shared = NothingShared;
  static constexpr int tasks_each = team::threads / StateLanes::count;
  Rule rule;

  int64_t blocks() const { return divide_up(rule.template tasks<StateLanes>(), tasks_each); }

  KVGATE_TEAM void operator()(Shared& /*shared*/, int64_t block) const {
    const int64_t task = block * tasks_each + team::thread() / StateLanes::count;
    if (task < rule.template tasks<StateLanes>()) recurrent::advance_rows<StateLanes>(rule, task);
  }
};

struct ConvolveChannels {
  using Shared = NothingShared;
  static constexpr int tasks_each = 128;
  FaultyConvolution rule;

  int64_t blocks() const { return divide_up(rule.tasks(), tasks_each); }

  KVGATE_TEAM void operator()(Shared& /*shared*/, int64_t block) const {
    team::each(tasks_each, [&](int i) {
      const int64_t task = block * tasks_each + i;
      if (task < rule.tasks()) recurrent::convolve_channel(rule, task);
    });
  }
};

template <class Step>
class Recurrent : public Planted {
 public:
  using Planted::Planted;

  static Claims claims() {
    return {Rule::op, recurrent::features_with(Rule::own_features), "determinism=batch_invariant"};
  }

  Needs query(const Call& call) {
    step_of(call);
    return {};
  }

  void plan(const Call& call) { recurrent::check_slots(call, step_of(call).rule); }

  void run(const Call& call) {
    const Step step = step_of(call);
    launch(queue_of(call, step.rule.device), {step.blocks(), step.rule.work()}, step);
  }

 private:
  using Rule = decltype(Step::rule);

  Step step_of(const Call& call) const { return {Rule(call, switches().fault)}; }
};

const bool recurrent_planted = [] {
  using Delta = Recurrent<AdvanceStates<FaultyDeltaRule>>;
  using Mamba = Recurrent<AdvanceStates<FaultySsm>>;
  using Conv = Recurrent<ConvolveChannels>;
  plant<Delta>(Delta::claims(),
               {KVGATE_FAULT(none), KVGATE_FAULT(beta_rounded), KVGATE_FAULT(null_slot_followed),
                KVGATE_FAULT(softplus_overflow), KVGATE_FAULT(accepted_ignored)});
  plant<Delta>(Delta::claims().without("zero_padding"), {KVGATE_FAULT(padding_clamped)});
  plant<Mamba>(Mamba::claims(), {KVGATE_FAULT(none), KVGATE_FAULT(slot_offset_32)});
  plant<Conv>(Conv::claims(),
              {KVGATE_FAULT(none), KVGATE_FAULT(products_rounded), KVGATE_FAULT(window_unshifted)});
  return true;
}();

}  // namespace
}  // namespace KVGATE_FAULTS
