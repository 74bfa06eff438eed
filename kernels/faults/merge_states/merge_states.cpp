// merge_states: a block per request and head.
#include "common/merge_states.hpp"

#include "common/features.hpp"
#include "faults/runtime/planted.hpp"

namespace KVGATE_FAULTS {
namespace {

struct MergeRows {
  using Shared = NothingShared;
  Fault fault;
  MergeArgs args;

  KVGATE_TEAM void operator()(Shared& /*shared*/, int64_t row) const {
    Mass total = args.total_mass(row);
    if (fault == Fault::both_states_empty) {
      // With no test for an empty row, its maximum of -inf is subtracted from itself.
      total.sum = 0.0f;
      for (int part = 0; part < args.parts; ++part) {
        total.sum += expf(args.mass(part, row).max - total.max);
      }
    }
    team::each(args.dim, [&](int d) {
      float sum = 0.0f;
      for (int part = 0; part < args.parts; ++part) {
        const Mass own = args.mass(part, row);
        if (own.sum != 0) sum += own.factor(total.max) * args.partial(part, row, d);
      }
      args.store_out(row, d, total.sum == 0 ? 0.0f : sum / total.sum);
    });
    team::once([&] { args.store_lse(row, total); });
  }
};

class MergeStates : public Planted {
 public:
  using Planted::Planted;

  Needs query(const Call& call) {
    read_merge(call);
    return {};
  }

  void run(const Call& call) {
    const MergeArgs args = read_merge(call);
    launch(queue_of(call, args.device), {args.rows(), args.rows() * args.parts * args.dim},
           MergeRows{switches().fault, args});
  }
};

const bool merge_states_planted = [] {
  plant<MergeStates>(
      {"merge_states", features::merge_states, "arithmetic=fp32,determinism=batch_invariant"},
      {KVGATE_FAULT(none), KVGATE_FAULT(both_states_empty)});
  return true;
}();

}  // namespace
}  // namespace KVGATE_FAULTS
