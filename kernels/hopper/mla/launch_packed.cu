#include "hopper/mla/kernel.cuh"
#include "hopper/mla/load_keys.cuh"

namespace kvgate::kernels::hopper::mla {

void launch_packed(const Params& params, cudaStream_t stream) {
  if (params.args.format == CacheFormat::mla_656) {
    launch_loader<__nv_bfloat16, Fp8Loader<Packed656>>(params, stream);
  } else {
    launch_loader<__nv_bfloat16, Fp8Loader<Packed584>>(params, stream);
  }
}

}  // namespace kvgate::kernels::hopper::mla
