#include "hopper/attention/paged_attention.hpp"

#include "attention/plan_and_merge.cuh"
#include "hopper/attention/tuning.hpp"
#include "hopper/common/device.hpp"
#include "ptx/sm90/target.cuh"

namespace kvgate::kernels::hopper {
namespace {

using namespace attention;

auto launcher_for(kvgate_dtype cache) {
  switch (cache) {
    case KVGATE_BF16:
      return launch_for_cache<KVGATE_BF16>;
    case KVGATE_F16:
      return launch_for_cache<KVGATE_F16>;
    case KVGATE_E5M2:
      return launch_for_cache<KVGATE_E5M2>;
    default:
      return launch_for_cache<KVGATE_E4M3>;
  }
}

}  // namespace

std::size_t paged_attention_workspace_bytes(const AttentionArgs& args) {
  return workspace_bytes(make_params(args, tune_attention(args), nullptr));
}

void plan_paged_attention(const AttentionArgs& args, void* workspace, cudaStream_t stream) {
  plan<Sm90>(make_params(args, tune_attention(args), workspace), stream);
}

void run_paged_attention(const AttentionArgs& args, void* workspace, cudaStream_t stream) {
  const Params params = make_params(args, tune_attention(args), workspace);
  if (args.tokens == 0) return;
  launcher_for(args.k.dtype)(params, stream);
  merge<Sm90>(params, sm_count(), stream);
}

}  // namespace kvgate::kernels::hopper
