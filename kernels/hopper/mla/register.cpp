// mla_decode and sparse_mla_decode behind the kernel interface.
#include <string>

#include "common/device_guard.hpp"
#include "common/read_attention.hpp"
#include "hopper/mla/decode.hpp"
#include "hopper/mla/params.hpp"
#include "hopper/options.hpp"

namespace kvgate::kernels::hopper::mla {
namespace {

class Kernel : Options {
 public:
  using Options::Options;

  Needs query(const Call& call) const {
    const Decode decode = read(call);
    const DeviceGuard guard(call.host(), decode.args.device);
    Needs needs{workspace_bytes(decode)};
    if (decode.args.format != CacheFormat::plain) {
      needs.declaration = "dequantise=rounded";
    } else if (decode.args.k.dtype == KVGATE_E4M3) {
      needs.declaration =
          "probabilities=fp16,prescale=" + std::to_string(1 << kPlainFp8LogPrescale);
      if (decode.args.q.dtype == KVGATE_E4M3) needs.declaration += ",scores=fp8_mma";
    }
    return needs;
  }
  void plan(const Call& call) const { queue(mla::plan, call); }
  void run(const Call& call) const { queue(mla::run, call); }

 private:
  Decode read(const Call& call) const {
    return {read_attention(call), persistent, call.workspace(), call.stream<cudaStream_t>()};
  }
  void queue(void (*step)(const Decode&), const Call& call) const {
    const Decode decode = read(call);
    const DeviceGuard guard(call.host(), decode.args.device);
    step(decode);
  }
};

constexpr Info kDense{
    "hopper", "mla_decode", KVGATE_CUDA,
    "lse,splits,graph,validates,fp16,multi_token,kv_e4m3,q_fp8,kv_656,kv_584,strided_cache,"
    "strided_q,tree_mask,ragged_q,strided_table,interleaved_table,csr_table",
    "arithmetic=tensor_core,determinism=rerun"};
constexpr Info kSparse{
    "hopper", "sparse_mla_decode", KVGATE_CUDA,
    "lse,splits,graph,validates,fp16,multi_token,kv_e4m3,q_fp8,kv_656,kv_584,strided_cache,"
    "strided_q,sinks,index_counts,extra_pool,extra_kv_656,extra_kv_584",
    "arithmetic=tensor_core,determinism=rerun,lse_sink=excluded"};

[[maybe_unused]] const bool registered = add_kernel<Kernel>(kDense) && add_kernel<Kernel>(kSparse);

}  // namespace
}  // namespace kvgate::kernels::hopper::mla
