#include "hopper/mla/fp8_queries.cuh"
#include "hopper/mla/kernel.cuh"

namespace kvgate::kernels::hopper::mla {

void launch_fp8_queries(const Params& params, cudaStream_t stream) {
  launch_loader<__nv_bfloat16, LoaderForFp8Queries>(params, stream);
}

}  // namespace kvgate::kernels::hopper::mla
