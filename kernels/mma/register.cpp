// Offers kernels.hpp to the harness.
#include <charconv>
#include <string>

#include "attention/declaration.hpp"
#include "common/check_tables.hpp"
#include "common/device_guard.hpp"
#include "common/features.hpp"
#include "common/read_attention.hpp"
#include "mma/kernels.hpp"
#include "mma/mla/shape.hpp"

namespace kvgate::kernels::mma {
namespace {

// 0 if it is not given.
int limit_option(const Setup& setup, std::string_view name, int least) {
  constexpr int kMost = 1 << 20;
  const std::string text = setup.option(name, "none");
  if (text == "none") return 0;
  int value = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, value).ptr != end || value < least || value > kMost) {
    throw Refusal(name, "expected a whole number from " + std::to_string(least) + " to " +
                            std::to_string(kMost) + ", got \"" + text + "\"");
  }
  return value;
}

using kernels::check_tables;
void check_tables(const Call& call, const recurrent::Step& step) { check_slots(call, step); }

// Operator has `read`, `declare`, and the three calls of kernels.hpp.
template <class Operator>
class Kernel {
 public:
  explicit Kernel(const Setup& setup)
      : multiprocessors_(limit_option(setup, "sms", 1)),
        shared_bytes_(1024 * limit_option(setup, "shared_kb", kLeastSharedBytes / 1024)),
        shares_prefix_(attention::shares_prefix(setup)) {}

  Needs query(const Call& call) const {
    const auto args = read(call);
    const DeviceGuard guard(call.host(), args.device);
    return {Operator::workspace_bytes(args, context(call)), Operator::declare(args)};
  }
  void plan(const Call& call) const {
    const auto args = read(call);
    const DeviceGuard guard(call.host(), args.device);
    check_tables(call, args);
    Operator::plan(args, context(call));
  }
  void run(const Call& call) const {
    const auto args = read(call);
    const DeviceGuard guard(call.host(), args.device);
    Operator::run(args, context(call));
  }

 private:
  auto read(const Call& call) const {
    auto args = Operator::read(call);
    if constexpr (requires { args.shares_prefix; }) args.shares_prefix = shares_prefix_;
    return args;
  }
  Context context(const Call& call) const {
    return {call.workspace(), call.stream<cudaStream_t>(),
            Gpu::current().limited(multiprocessors_, shared_bytes_)};
  }

  int multiprocessors_;
  int shared_bytes_;
  bool shares_prefix_;
};

struct PagedAttention {
  static AttentionArgs read(const Call& call) { return read_attention(call); }
  static constexpr auto declare = attention::declaration_for;
  static constexpr auto workspace_bytes = paged_attention::workspace_bytes;
  static constexpr auto plan = paged_attention::plan, run = paged_attention::run;
};

struct Mla {
  static AttentionArgs read(const Call& call) { return read_attention(call); }
  static std::string declare(const AttentionArgs& args) {
    if (args.out.dtype == KVGATE_F16) return "prescale=" + std::to_string(mla::kHalfPrescale);
    return args.format == CacheFormat::mla_656 ? "dequantise=rounded" : "";
  }
  static constexpr auto workspace_bytes = mla::workspace_bytes;
  static constexpr auto plan = mla::plan, run = mla::run;
};

struct Logits {
  static constexpr auto read = read_logits;
  static std::string declare(const LogitsArgs& /*args*/) { return ""; }
  static constexpr auto workspace_bytes = paged_mqa_logits::workspace_bytes;
  static constexpr auto plan = paged_mqa_logits::plan, run = paged_mqa_logits::run;
};

struct Topk {
  static constexpr auto read = read_topk;
  static std::string declare(const TopkArgs& /*args*/) { return ""; }
  static constexpr auto workspace_bytes = top_k::workspace_bytes;
  static constexpr auto plan = top_k::plan, run = top_k::run;
};

template <class Args>
struct Recurrent {
  static Args read(const Call& call) { return Args(call); }
  static std::string declare(const Args& /*args*/) { return ""; }
  static const char* features() {
    static const std::string all = recurrent::features_with(Args::own_features);
    return all.c_str();
  }
};

struct DeltaRule : Recurrent<recurrent::DeltaRule> {
  static constexpr auto workspace_bytes = delta_rule::workspace_bytes;
  static constexpr auto plan = delta_rule::plan, run = delta_rule::run;
};

struct Ssm : Recurrent<recurrent::Ssm> {
  static constexpr auto workspace_bytes = ssm::workspace_bytes;
  static constexpr auto plan = ssm::plan, run = ssm::run;
};

template <class Operator>
bool add(const char* op, const char* features, const char* declaration) {
  return add_kernel<Kernel<Operator>>({"mma", op, KVGATE_CUDA, features, declaration});
}

[[maybe_unused]] const bool registered =
    add<PagedAttention>("paged_attention", attention::kFeatures, attention::kDeclaration) &&
    add<Mla>("mla_decode",
             "lse,splits,graph,validates,fp16,multi_token,kv_e4m3,kv_e5m2,q_fp8,kv_656,kv_584,"
             "strided_cache,strided_q,tree_mask,ragged_q,strided_table,interleaved_table,csr_table",
             attention::kDeclaration) &&
    add<Mla>("sparse_mla_decode",
             "lse,splits,graph,validates,fp16,multi_token,kv_e4m3,kv_e5m2,q_fp8,kv_656,kv_584,"
             "strided_cache,strided_q,sinks,index_counts,extra_pool,extra_kv_656,extra_kv_584",
             attention::kDeclaration) &&
    add<Logits>(
        "paged_mqa_logits",
        "graph,validates,multi_token,strided_cache,strided_table,bf16_logits,strided_logits,"
        "ragged_q",
        "determinism=batch_invariant") &&
    add<Topk>("topk", features::topk, "determinism=batch_invariant") &&
    add<DeltaRule>("delta_rule_decode", DeltaRule::features(), "determinism=batch_invariant") &&
    add<Ssm>("ssm_update", Ssm::features(), "determinism=batch_invariant");

}  // namespace
}  // namespace kvgate::kernels::mma
