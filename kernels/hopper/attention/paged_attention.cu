#include "hopper/attention/paged_attention.hpp"

#include "attention/calls.cuh"
#include "gpu/sm90.cuh"
#include "hopper/attention/tuning.hpp"
#include "hopper/common/device.hpp"

namespace kvgate::kernels::hopper {

using namespace attention;

std::size_t paged_attention_workspace_bytes(const AttentionArgs& args) {
  return workspace_for(args, tune_attention);
}

void plan_paged_attention(const AttentionArgs& args, void* workspace, cudaStream_t stream) {
  plan_call<Sm90>(args, tune_attention, workspace, stream);
}

void run_paged_attention(const AttentionArgs& args, void* workspace, cudaStream_t stream) {
  const auto launch_pass = [&](const Params& params) {
    with_cache_type(args.k.dtype, [&](auto type) { launch_for_cache<type.value>(params, stream); });
  };
  run_call<Sm90>(args, tune_attention, launch_pass, workspace, sm_count(), stream);
}

}  // namespace kvgate::kernels::hopper
