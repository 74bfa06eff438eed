#include "attention/calls.cuh"
#include "gpu/sm80.cuh"
#include "mma/attention/tuning.hpp"
#include "mma/kernels.hpp"

namespace kvgate::kernels::mma::paged_attention {
namespace {

auto tuner(const Context& context) {
  return [gpu = context.gpu](const AttentionArgs& args, Pass /*pass*/) { return tune(args, gpu); };
}

}  // namespace

std::size_t workspace_bytes(const AttentionArgs& args, const Context& context) {
  return workspace_for(args, tuner(context));
}

void plan(const AttentionArgs& args, const Context& context) {
  plan_call<Sm80>(args, tuner(context), context.workspace, context.stream);
}

void run(const AttentionArgs& args, const Context& context) {
  const auto launch_pass = [&](const Params& params) {
    with_cache_type(args.k.dtype,
                    [&](auto type) { launch_for_cache<type.value>(params, context.stream); });
  };
  run_call<Sm80>(args, tuner(context), launch_pass, context.workspace, context.gpu.multiprocessors,
                 context.stream);
}

}  // namespace kvgate::kernels::mma::paged_attention
