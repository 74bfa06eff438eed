// One call of an attention operator, as its steps see it.
#pragma once

#include "common/split.hpp"
#include "faults/fault.hpp"
#include "faults/runtime/team.hpp"

namespace KVGATE_FAULTS {

inline constexpr int tile_heads = team::on_cuda ? 4 : 16;
inline constexpr int partition_keys = 256;  // Keys that share one step of the running softmax.
inline constexpr int largest_v_dim = mla_latent_dim;
inline constexpr int largest_qk_dim = mla_latent_dim + mla_rope_dim;

struct AttentionJob : Switches {
  AttentionArgs args;
  Schedule schedule;
  int step_keys = partition_keys;

  // Metadata that only some of the kernels make.
  const int32_t* key_limits = nullptr;  // Per request: the keys that the plan dealt out.
  const int32_t* work_list = nullptr;   // Per block: its task.
  int32_t* arrivals = nullptr;          // Per token and head: finished splits; 0 between calls.

  KVGATE_PORTABLE bool fp8_cache() const {
    return float_bytes(args.k.dtype) == 1 && args.k.packing.coding == Coding::floats;
  }
  KVGATE_PORTABLE bool fp8_queries() const { return float_bytes(args.q.dtype) == 1; }
};

}  // namespace KVGATE_FAULTS
