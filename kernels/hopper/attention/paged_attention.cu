#include "hopper/attention/paged_attention.hpp"

#include "attention/plan_and_merge.cuh"
#include "gpu/sm90.cuh"
#include "hopper/attention/tuning.hpp"
#include "hopper/common/device.hpp"

namespace kvgate::kernels::hopper {

using namespace attention;

std::size_t paged_attention_workspace_bytes(const AttentionArgs& args) {
  return make_params(args, tune_attention(args), nullptr).workspace_bytes;
}

void plan_paged_attention(const AttentionArgs& args, void* workspace, cudaStream_t stream) {
  plan<Sm90>(make_params(args, tune_attention(args), workspace), stream);
}

void run_paged_attention(const AttentionArgs& args, void* workspace, cudaStream_t stream) {
  const Params params = make_params(args, tune_attention(args), workspace);
  if (args.tokens == 0) return;
  with_cache_type(args.k.dtype, [&](auto type) { launch_for_cache<type.value>(params, stream); });
  merge<Sm90>(params, sm_count(), stream);
}

}  // namespace kvgate::kernels::hopper
