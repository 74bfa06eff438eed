// The sizes of the MLA kernel's blocks.
#pragma once

#include <algorithm>

#include "common/attention.hpp"
#include "mma/gpu.hpp"

namespace kvgate::kernels::mma::mla {

inline constexpr int kTileKeys = 16;

// A crew is the warps that share some queries. Each holds a quarter of their columns, both of Q and
// of the output. A block is one crew with 16 or 32 queries, or two with 32 each.
inline constexpr int kCrewWarps = 4;
inline constexpr int kCrewThreads = kCrewWarps * 32;
constexpr int crews(int block_queries) { return block_queries > 32 ? 2 : 1; }
constexpr int block_threads(int block_queries) { return crews(block_queries) * kCrewThreads; }

// A query's running maximum moves only when a weight would pass 2^this.
inline constexpr int kSlack = 8;

// FP16 weights are multiplied by this before they are rounded, so that small ones keep their bits.
inline constexpr int kHalfPrescale = 1 << (15 - kSlack);

enum class Keys { plain_16bit, plain_fp8, packed_656, packed_584 };

// The bytes of a key's values, and of its scales.
constexpr int value_bytes(Keys keys) {
  return keys == Keys::plain_16bit ? 1152 : keys == Keys::packed_656 ? 640 : 576;
}
constexpr int scale_bytes(Keys keys) {
  return keys == Keys::packed_656 ? 16 : keys == Keys::packed_584 ? 8 : 0;
}

// In shared memory a key's values take whole lines.
constexpr int row_bytes(Keys keys) { return (value_bytes(keys) + 127) / 128 * 128; }

// A tile's keys, their scales, and for each whether it exists.
constexpr int stage_bytes(Keys keys) {
  return kTileKeys * (row_bytes(keys) + scale_bytes(keys) + 1);
}

// With 32 queries a warp runs out of registers. So many sixteens of them keep one step in
// shared memory.
constexpr int parked_operands(Keys keys, int block_queries) {
  if (block_queries == 16) return 0;
  return keys == Keys::plain_16bit && crews(block_queries) == 2 ? 1 : 2;
}

// Each quarter of a 656-byte token has a scale of its own, which goes on the weights.
constexpr int weight_sets(Keys keys) { return keys == Keys::packed_656 ? kCrewWarps : 1; }

// Each query's partial scores, weights, rescaling factor, norm and sight; each thread's parked
// operands, and the address and table entry of a key; and the cursor.
constexpr int fixed_bytes(Keys keys, int block_queries) {
  const int own = 16 * parked_operands(keys, block_queries) + (keys == Keys::packed_584 ? 20 : 12);
  return block_queries * (kTileKeys * (4 * kCrewWarps + 2 * weight_sets(keys)) + 20) +
         block_threads(block_queries) * own + 32;
}

// As many as fit in the least shared memory. Two lone crews on FP8 share that, since one would not
// keep up with memory.
constexpr int stages(Keys keys, int block_queries) {
  const bool in_pairs = keys != Keys::plain_16bit && crews(block_queries) == 1;
  const int room = in_pairs ? (kLeastSharedBytes - 1024) / 2 : kLeastSharedBytes;
  return std::min((room - fixed_bytes(keys, block_queries)) / stage_bytes(keys), 6);
}

constexpr int shared_bytes(Keys keys, int block_queries) {
  return stages(keys, block_queries) * stage_bytes(keys) + fixed_bytes(keys, block_queries);
}

}  // namespace kvgate::kernels::mma::mla
