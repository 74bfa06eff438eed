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
constexpr int crews(int block_queries) { return block_queries > 32 ? 2 : 1; }
constexpr int block_threads(int block_queries) { return crews(block_queries) * kCrewWarps * 32; }

// A query's running maximum moves only when a weight would pass 2^this.
inline constexpr int kSlack = 8;

// FP16 weights are multiplied by this before they are rounded, so that small ones keep their bits.
inline constexpr int kHalfPrescale = 1 << (15 - kSlack);

enum class Keys { plain_16bit, plain_fp8, packed_656, packed_584 };

// What is copied of a key in one piece.
constexpr int key_bytes(Keys keys) {
  return keys == Keys::plain_16bit ? 1152 : keys == Keys::packed_656 ? 656 : 576;
}

// Keys lie an odd number of 16-byte chunks apart, so that ldmatrix meets no bank twice.
constexpr int key_pitch(Keys keys) { return key_bytes(keys) / 32 * 32 + 16; }

// A tile's keys, and for each whether it exists.
constexpr int stage_bytes(Keys keys) { return kTileKeys * (key_pitch(keys) + 4); }

// Widening FP8 leaves no registers for the last 64 columns of 32 queries.
constexpr bool parks_queries(Keys keys, int block_queries) {
  return block_queries > 16 && keys != Keys::plain_16bit;
}

// Each query's partial scores, weights, rescaling factor and norm, and its parked columns.
constexpr int exchange_bytes(Keys keys, int block_queries) {
  const int parked = parks_queries(keys, block_queries) ? 2 * mla_rope_dim : 0;
  return block_queries * (((kCrewWarps + 1) * kTileKeys + 2) * 4 + parked);
}

// As many as fit in the least shared memory. Two lone crews on FP8 share that, since one would not
// keep up with memory.
constexpr int stages(Keys keys, int block_queries) {
  const bool in_pairs = keys != Keys::plain_16bit && crews(block_queries) == 1;
  const int room = in_pairs ? (kLeastSharedBytes - 1024) / 2 : kLeastSharedBytes;
  return std::min((room - exchange_bytes(keys, block_queries)) / stage_bytes(keys), 6);
}

constexpr int shared_bytes(Keys keys, int block_queries) {
  return stages(keys, block_queries) * stage_bytes(keys) + exchange_bytes(keys, block_queries);
}

}  // namespace kvgate::kernels::mma::mla
