#include "mma/mla/kernel.cuh"

namespace kvgate::kernels::mma::mla {

void launch_packed(const Params& params, cudaStream_t stream) {
  if (params.keys == Keys::packed_656)
    return launch_format<Keys::packed_656, __nv_bfloat16>(params, stream);
  launch_format<Keys::packed_584, __nv_bfloat16>(params, stream);
}

}  // namespace kvgate::kernels::mma::mla
