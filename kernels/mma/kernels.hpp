// The kernels for every NVIDIA GPU from sm_80 on, as an engine calls them. docs/mma.md describes
// them. Everything is queued on a stream of the current GPU, and can be captured in a graph;
// nothing waits for the device or allocates.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#include "common/attention.hpp"
#include "common/logits.hpp"
#include "common/recurrent/delta_rule.hpp"
#include "common/recurrent/ssm.hpp"
#include "common/topk.hpp"
#include "mma/gpu.hpp"

namespace kvgate::kernels::mma {

// A plan and its runs must have the same `workspace` and `gpu`, and those runs must not overlap.
struct Context {
  void* workspace = nullptr;  // Aligned to 256 bytes; its contents do not matter before plan().
  cudaStream_t stream = nullptr;
  Gpu gpu = Gpu::current();
};

// Each operator has the same three calls:
//   workspace_bytes  From shapes alone. Throws Unsupported, with the reason, if there is no kernel.
//   plan             Shares out the work. Needed again when the lengths change, not for each layer.
//   run

namespace paged_attention {
std::size_t workspace_bytes(const AttentionArgs& args, const Context& context);
void plan(const AttentionArgs& args, const Context& context);
void run(const AttentionArgs& args, const Context& context);
}  // namespace paged_attention

// Dense or sparse.
namespace mla {
std::size_t workspace_bytes(const AttentionArgs& args, const Context& context);
void plan(const AttentionArgs& args, const Context& context);
void run(const AttentionArgs& args, const Context& context);
}  // namespace mla

// Writes each row up to its length, and nothing past it.
namespace paged_mqa_logits {
std::size_t workspace_bytes(const LogitsArgs& args, const Context& context);
void plan(const LogitsArgs& args, const Context& context);
void run(const LogitsArgs& args, const Context& context);
}  // namespace paged_mqa_logits

// Positions come out in ascending order, and the earliest of equal scores wins.
namespace top_k {
std::size_t workspace_bytes(const TopkArgs& args, const Context& context);
void plan(const TopkArgs& args, const Context& context);
void run(const TopkArgs& args, const Context& context);
}  // namespace top_k

// These two have nothing to plan, and their workspace is empty.
namespace delta_rule {
std::size_t workspace_bytes(const recurrent::DeltaRule& args, const Context& context);
inline void plan(const recurrent::DeltaRule& /*args*/, const Context& /*context*/) {}
void run(const recurrent::DeltaRule& args, const Context& context);
}  // namespace delta_rule

namespace ssm {
std::size_t workspace_bytes(const recurrent::Ssm& args, const Context& context);
inline void plan(const recurrent::Ssm& /*args*/, const Context& /*context*/) {}
void run(const recurrent::Ssm& args, const Context& context);
}  // namespace ssm

}  // namespace kvgate::kernels::mma
