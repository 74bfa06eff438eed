#include "hopper/mla/kernel.cuh"
#include "hopper/mla/load_keys.cuh"

namespace kvgate::kernels::hopper::mla {

void launch_chunks(const Params& params, cudaStream_t stream) {
  if (params.args.q.dtype == KVGATE_F16) return launch_loader<__half, ChunkLoader>(params, stream);
  launch_loader<__nv_bfloat16, ChunkLoader>(params, stream);
}

}  // namespace kvgate::kernels::hopper::mla
