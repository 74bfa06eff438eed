#include "attention/plan_and_merge.cuh"
#include "gpu/sm80.cuh"
#include "mma/attention/tuning.hpp"
#include "mma/kernels.hpp"

namespace kvgate::kernels::mma::paged_attention {

std::size_t workspace_bytes(const AttentionArgs& args, const Context& context) {
  return make_params(args, tune(args, context.gpu), nullptr).workspace_bytes;
}

void plan(const AttentionArgs& args, const Context& context) {
  attention::plan<Sm80>(make_params(args, tune(args, context.gpu), context.workspace),
                        context.stream);
}

void run(const AttentionArgs& args, const Context& context) {
  const Params params = make_params(args, tune(args, context.gpu), context.workspace);
  if (args.tokens == 0) return;
  with_cache_type(args.k.dtype,
                  [&](auto type) { launch_for_cache<type.value>(params, context.stream); });
  merge<Sm80>(params, context.gpu.multiprocessors, context.stream);
}

}  // namespace kvgate::kernels::mma::paged_attention
