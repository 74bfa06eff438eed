// The three calls of paged attention, for a library that has a Target, and can `tune` and `launch`
// a pass.
#pragma once

#include "attention/shared_prefix.cuh"

namespace kvgate::kernels::attention {

template <class Tune>
std::size_t workspace_for(const AttentionArgs& args, const Tune& tune) {
  return takes_two_passes(args)
             ? make_passes(args, tune, nullptr).workspace_bytes
             : make_params(args, tune(args, Pass::only), nullptr).workspace_bytes;
}

template <class Target, class Tune>
void plan_call(const AttentionArgs& args, const Tune& tune, void* workspace, cudaStream_t stream) {
  if (takes_two_passes(args)) return plan<Target>(make_passes(args, tune, workspace), stream);
  plan<Target>(make_params(args, tune(args, Pass::only), workspace), stream);
}

template <class Target, class Tune, class LaunchPass>
void run_call(const AttentionArgs& args, const Tune& tune, const LaunchPass& launch_pass,
              void* workspace, int multiprocessors, cudaStream_t stream) {
  if (takes_two_passes(args)) {
    const TwoPasses passes = make_passes(args, tune, workspace);
    launch_pass(passes.own);
    launch_pass(passes.prefix);
    return merge<Target>(passes, multiprocessors, stream);
  }
  const Params params = make_params(args, tune(args, Pass::only), workspace);
  if (args.tokens == 0) return;
  launch_pass(params);
  merge<Target>(params, multiprocessors, stream);
}

}  // namespace kvgate::kernels::attention
