#include "hopper/mla/kernel.cuh"
#include "hopper/mla/load_gather.cuh"

namespace kvgate::kernels::hopper::mla {

void launch_widening(const Params& params, cudaStream_t stream) {
  if (params.args.format == CacheFormat::mla_656) {
    launch_loader<__nv_bfloat16, WideningLoader<ScaledKey>>(params, stream);
  } else if (params.args.q.dtype == KVGATE_F16) {
    launch_loader<__half, WideningLoader<E4m3Key<__half>>>(params, stream);
  } else {
    launch_loader<__nv_bfloat16, WideningLoader<E4m3Key<__nv_bfloat16>>>(params, stream);
  }
}

}  // namespace kvgate::kernels::hopper::mla
