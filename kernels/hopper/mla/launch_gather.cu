#include "hopper/mla/kernel.cuh"
#include "hopper/mla/load_gather.cuh"

namespace kvgate::kernels::hopper::mla {

void launch_gather(const Params& params, cudaStream_t stream) {
  if (params.args.q.dtype == KVGATE_F16) return launch_loader<__half, GatherLoader>(params, stream);
  launch_loader<__nv_bfloat16, GatherLoader>(params, stream);
}

}  // namespace kvgate::kernels::hopper::mla
