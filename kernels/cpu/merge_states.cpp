// merge_states: each task is one head of one request.
#include "common/merge_states.hpp"

#include <vector>

#include "cpu/kernel.hpp"

namespace kvgate::kernels::cpu {
namespace {

KVGATE_VECTORISED void merge_row(const MergeArgs& args, int64_t row) {
  const Mass total = args.total_mass(row);
  std::vector<float> sums(args.dim);
  const MergeArgs local = args;  // Known not to alias the sums, so that the loop is vectorised.
  for (int part = 0; part < args.parts; ++part) {
    const float weight = args.weight(part, row, total);
    if (weight == 0) continue;
    for (int d = 0; d < local.dim; ++d) sums[d] += weight * local.partial(part, row, d);
  }
  for (int d = 0; d < args.dim; ++d) args.store_out(row, d, sums[d]);
  args.store_lse(row, total);
}

struct MergeStates {
  Needs query(const Call& call) {
    read_merge(call);
    return {};
  }

  void run(const Call& call) {
    const MergeArgs args = read_merge(call);
    launch(call, args.device, [args] {
      parallel_for(args.rows(), args.rows() * args.parts * args.dim,
                   [&](int64_t row) { merge_row(args, row); });
    });
  }
};

const bool added = add<MergeStates>("merge_states", features::merge_states,
                                    "arithmetic=fp32,determinism=batch_invariant");

}  // namespace
}  // namespace kvgate::kernels::cpu
