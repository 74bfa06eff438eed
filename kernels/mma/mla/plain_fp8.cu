#include "mma/mla/kernel.cuh"

namespace kvgate::kernels::mma::mla {

void launch_plain_fp8(const Params& params, cudaStream_t stream) {
  if (params.args.out.dtype == KVGATE_F16)
    return launch_format<Keys::plain_fp8, __half>(params, stream);
  launch_format<Keys::plain_fp8, __nv_bfloat16>(params, stream);
}

}  // namespace kvgate::kernels::mma::mla
