// Offers paged_attention.hpp to the harness.
#include <string>

#include "attention/shape.hpp"
#include "common/check_tables.hpp"
#include "common/device_guard.hpp"
#include "common/read_attention.hpp"
#include "hopper/attention/paged_attention.hpp"

namespace kvgate::kernels::hopper {
namespace {

struct PagedAttention {
  static constexpr Info info{
      "hopper", "paged_attention", KVGATE_CUDA,
      "lse,splits,graph,validates,fp16,multi_token,kv_e4m3,kv_e5m2,q_fp8,head_scales,window,"
      "softcap,sinks,ragged_q,hnd_cache,strided_cache,strided_q,strided_table,interleaved_table,"
      "csr_table",
      "determinism=rerun,arithmetic=tensor_core"};

  Needs query(const Call& call) {
    const AttentionArgs args = read_attention(call);
    const DeviceGuard guard(call.host(), args.device);
    Needs needs{paged_attention_workspace_bytes(args)};
    if (args.k.dtype != KVGATE_BF16) {
      needs.declaration = "probabilities=fp16,prescale=" + std::to_string(attention::kHalfPrescale);
    }
    return needs;
  }

  void plan(const Call& call) {
    const AttentionArgs args = read_attention(call);
    const DeviceGuard guard(call.host(), args.device);
    check_tables(call, args);
    plan_paged_attention(args, call.workspace(), call.stream<cudaStream_t>());
  }

  void run(const Call& call) {
    const AttentionArgs args = read_attention(call);
    const DeviceGuard guard(call.host(), args.device);
    run_paged_attention(args, call.workspace(), call.stream<cudaStream_t>());
  }
};

KVGATE_REGISTER(PagedAttention);

}  // namespace
}  // namespace kvgate::kernels::hopper
