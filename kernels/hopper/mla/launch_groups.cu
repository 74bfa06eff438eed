#include "hopper/mla/kernel.cuh"
#include "hopper/mla/load_groups.cuh"

namespace kvgate::kernels::hopper::mla {

void launch_groups(const Params& params, cudaStream_t stream) {
  if (params.args.q.dtype == KVGATE_F16) return launch_loader<__half, GroupLoader>(params, stream);
  launch_loader<__nv_bfloat16, GroupLoader>(params, stream);
}

}  // namespace kvgate::kernels::hopper::mla
