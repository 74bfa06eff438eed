#include "attention/shared_prefix.hpp"

namespace kvgate::kernels::attention {
namespace {

constexpr std::size_t kWorkspaceAlignment = 256;

}  // namespace

AttentionArgs as_one_request(AttentionArgs args) {
  if (!args.is_ragged() && args.q_tokens == 1) args.q.token_stride = args.q.batch_stride;
  args.batch = 1;
  args.q_tokens = static_cast<int>(args.tokens);
  args.q_indptr = nullptr;
  args.tree_mask = nullptr;
  args.will_be_ragged = args.will_have_tree = false;
  return args;
}

bool takes_two_passes(const AttentionArgs& args) {
  const bool one_stride = args.is_ragged() || args.q_tokens == 1 ||
                          args.q.batch_stride == args.q_tokens * args.q.token_stride;
  const bool by_position =
      args.window != 0 || args.chunk != 0 || args.has_alibi() || args.selected.count > 0;
  return args.shares_prefix && args.batch > 1 && args.tokens > 0 && one_stride && !by_position;
}

TwoPasses make_passes(const AttentionArgs& args,
                      const std::function<Tuning(const AttentionArgs&, Pass)>& tune,
                      void* workspace) {
  std::size_t used = kWorkspaceAlignment;
  const auto pass = [&](const AttentionArgs& own, Pass which) {
    Tuning tuning = tune(own, which);
    tuning.in_place.reset();
    tuning.costs.split = 0;
    tuning.keeps_partials = true;
    const Params params = make_params(
        own, tuning, workspace == nullptr ? nullptr : static_cast<char*>(workspace) + used);
    used += (params.workspace_bytes / kWorkspaceAlignment + 1) * kWorkspaceAlignment;
    return params;
  };
  const Params own = pass(args, Pass::own_keys);
  Params prefix = pass(as_one_request(args), Pass::prefix);
  prefix.may_start_early = true;
  return {prefix, own, static_cast<int*>(workspace), used};
}

}  // namespace kvgate::kernels::attention
