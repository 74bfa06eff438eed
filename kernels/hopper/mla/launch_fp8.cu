#include "hopper/mla/kernel.cuh"
#include "hopper/mla/load_keys.cuh"

namespace kvgate::kernels::hopper::mla {

void launch_fp8(const Params& params, cudaStream_t stream) {
  if (params.args.q.dtype == KVGATE_F16) {
    launch_loader<__half, Fp8Loader<PlainFp8>>(params, stream);
  } else {
    launch_loader<__nv_bfloat16, Fp8Loader<PlainFp8>>(params, stream);
  }
}

}  // namespace kvgate::kernels::hopper::mla
