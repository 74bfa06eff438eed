// Offers paged_mqa_logits.hpp to the harness.
#include "common/check_tables.hpp"
#include "common/device_guard.hpp"
#include "hopper/logits/paged_mqa_logits.hpp"
#include "hopper/options.hpp"

namespace kvgate::kernels::hopper {
namespace {

struct PagedMqaLogits : Options {
  using Options::Options;

  static constexpr Info info{
      "hopper", "paged_mqa_logits", KVGATE_CUDA,
      "graph,validates,multi_token,strided_cache,strided_table,bf16_logits,strided_logits,"
      "ragged_q",
      "determinism=batch_invariant,scores=fp8_mma"};

  Needs query(const Call& call) {
    const LogitsArgs args = read_logits(call);
    const DeviceGuard guard(call.host(), args.device);
    return {paged_mqa_logits_workspace_bytes(args)};
  }

  void plan(const Call& call) {
    const LogitsArgs args = read_logits(call);
    const DeviceGuard guard(call.host(), args.device);
    check_tables(call, args);
    plan_paged_mqa_logits(args, call.workspace(), call.stream<cudaStream_t>());
  }

  void run(const Call& call) {
    const LogitsArgs args = read_logits(call);
    const DeviceGuard guard(call.host(), args.device);
    run_paged_mqa_logits(args, call.workspace(), call.stream<cudaStream_t>());
  }
};

KVGATE_REGISTER(PagedMqaLogits);

}  // namespace
}  // namespace kvgate::kernels::hopper
