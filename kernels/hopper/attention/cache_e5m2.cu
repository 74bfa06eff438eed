#include "hopper/attention/kernel.cuh"

namespace kvgate::kernels::hopper {

template void launch_for_cache<KVGATE_E5M2>(const Params&, cudaStream_t);

}  // namespace kvgate::kernels::hopper
