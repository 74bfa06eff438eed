#include "hopper/mla/kernel.cuh"
#include "hopper/mla/load_tma.cuh"

namespace kvgate::kernels::hopper::mla {

void launch_tma(const Params& params, cudaStream_t stream) {
  if (params.args.q.dtype == KVGATE_F16) return launch_loader<__half, TmaLoader>(params, stream);
  launch_loader<__nv_bfloat16, TmaLoader>(params, stream);
}

}  // namespace kvgate::kernels::hopper::mla
