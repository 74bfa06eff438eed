// norm_rope_append: each task is one head of one token.
#include "common/norm_rope.hpp"
#include "cpu/kernel.hpp"

namespace kvgate::kernels::cpu {
namespace {

struct NormRope : AppendsWithRope {
  void run(const Call& call) {
    const NormRopeArgs args = read_norm_rope(call);
    launch(call, args.device, [args] {
      constexpr int64_t work_per_value = 64;
      parallel_for(args.rows(), work_per_value * args.rows() * args.k.dim,
                   [&](int64_t row) { store_fused(args, find_row(args, row)); });
    });
  }
};

const bool added = add<NormRope>("norm_rope_append", features::norm_rope_append,
                                 "arithmetic=fp32,determinism=batch_invariant");

}  // namespace
}  // namespace kvgate::kernels::cpu
