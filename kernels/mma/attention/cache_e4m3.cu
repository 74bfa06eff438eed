#include "mma/attention/kernel.cuh"

namespace kvgate::kernels::mma::paged_attention {

template void launch_for_cache<KVGATE_E4M3>(const Params&, cudaStream_t);

}  // namespace kvgate::kernels::mma::paged_attention
