// norm_rope_append: a block per token, and a thread per head.
#include "common/norm_rope.hpp"
#include "common/features.hpp"
#include "faults/runtime/planted.hpp"

namespace KVGATE_FAULTS {
namespace {

struct RotateTokens {
  using Shared = NothingShared;
  Fault fault;
  NormRopeArgs args;

  KVGATE_TEAM void operator()(Shared& /*shared*/, int64_t token) const {
    if (fault == Fault::padding_skips_q && args.slots[token] < 0) return;
    team::each(args.token_rows(), [&](int row) {
      store_fused(args, find_row(args, token * args.token_rows() + row));
    });
  }
};

class NormRope : public Planted, public AppendsWithRope {
 public:
  using Planted::Planted;

  void run(const Call& call) {
    NormRopeArgs args = read_norm_rope(call);
    if (has(Fault::unit_offset_dropped)) args.weight_offset = 0;
    launch(queue_of(call, args.device), {args.tokens, args.rows() * args.k.dim},
           RotateTokens{switches().fault, args});
  }
};

const bool norm_rope_planted = [] {
  plant<NormRope>(
      {"norm_rope_append", features::norm_rope_append,
       "arithmetic=fp32,determinism=batch_invariant"},
      {KVGATE_FAULT(none), KVGATE_FAULT(unit_offset_dropped), KVGATE_FAULT(padding_skips_q)});
  return true;
}();

}  // namespace
}  // namespace KVGATE_FAULTS
