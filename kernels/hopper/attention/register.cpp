// Offers paged_attention.hpp to the harness.
#include "attention/declaration.hpp"
#include "common/check_tables.hpp"
#include "common/device_guard.hpp"
#include "common/read_attention.hpp"
#include "hopper/attention/paged_attention.hpp"
#include "hopper/options.hpp"

namespace kvgate::kernels::hopper {
namespace {

struct PagedAttention : Options {
  using Options::Options;

  static constexpr Info info{"hopper", "paged_attention", KVGATE_CUDA, attention::kFeatures,
                             attention::kDeclaration};

  AttentionArgs read(const Call& call) const {
    AttentionArgs args = read_attention(call);
    args.shares_prefix = shares_prefix;
    return args;
  }

  Needs query(const Call& call) {
    const AttentionArgs args = read(call);
    const DeviceGuard guard(call.host(), args.device);
    return {paged_attention_workspace_bytes(args), attention::declaration_for(args)};
  }

  void plan(const Call& call) {
    const AttentionArgs args = read(call);
    const DeviceGuard guard(call.host(), args.device);
    check_tables(call, args);
    plan_paged_attention(args, call.workspace(), call.stream<cudaStream_t>());
  }

  void run(const Call& call) {
    const AttentionArgs args = read(call);
    const DeviceGuard guard(call.host(), args.device);
    run_paged_attention(args, call.workspace(), call.stream<cudaStream_t>());
  }
};

KVGATE_REGISTER(PagedAttention);

}  // namespace
}  // namespace kvgate::kernels::hopper
