// A block's queries in shared memory.
#pragma once

#include "gpu/widening.hpp"
#include "hopper/mla/pipeline.cuh"
#include "ptx/sm80/convert.cuh"

namespace kvgate::kernels::hopper::mla {

// The last kHeld blocks of each query, laid out as a tile is.
template <int kQueries, int kHeld>
struct SharedQueries {
  static constexpr int kStride = kHeld * kBlockBytes;
  static constexpr int kLanes = kBlockColumns / kChunkColumns;

  // By the scorer. A query that does not exist is zero.
  __device__ void load(const Params& params, const Piece& piece) {
    const int thread = static_cast<int>(threadIdx.x) % kWarpgroupSize;
#pragma unroll 1
    for (int index = thread / kLanes; index < kQueries; index += kWarpgroupSize / kLanes) {
      const BlockQuery mine(params, piece.row, index);
      const uint4* from = reinterpret_cast<const uint4*>(mine.query.in<uint16_t>(params.args.q)) +
                          (kBlocks - kHeld) * kLanes + thread % kLanes;
      const uint32_t to = shared_address(bytes) + chunk_offset(index, thread % kLanes, kStride);
#pragma unroll
      for (int block = 0; block < kHeld; ++block)
        copy_async(to + block * kBlockBytes, from + block * kLanes, mine.exists);
    }
    commit_async_copies();
    wait_async_copies<0>();
  }

  // The same for E4M3 queries, which become BF16 exactly.
  __device__ void load_e4m3(const Params& params, const Piece& piece) {
    constexpr Widening kWiden(KVGATE_E4M3, KVGATE_BF16);
    const uint32_t up = pack_pair<__nv_bfloat16>(kWiden.shortfall, kWiden.shortfall);
    const auto whole = [&](uint32_t pair) { return multiply_bf16_pairs(kWiden(pair), up); };
    const int thread = static_cast<int>(threadIdx.x) % kWarpgroupSize;
#pragma unroll 1
    for (int index = thread / kLanes; index < kQueries; index += kWarpgroupSize / kLanes) {
      const BlockQuery mine(params, piece.row, index);
      const uint2* from =
          reinterpret_cast<const uint2*>(mine.query.in<uint8_t>(params.args.q)) + thread % kLanes;
      uint2 codes[kBlocks];
#pragma unroll
      for (int block = 0; block < kBlocks; ++block)
        codes[block] = mine.exists ? __ldg(from + block * kLanes) : uint2{};
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const auto [low, high] = codes[block];
        chunk(index, block, thread % kLanes) = {
            whole(extend_bytes<0, 1>(low)), whole(extend_bytes<2, 3>(low)),
            whole(extend_bytes<0, 1>(high)), whole(extend_bytes<2, 3>(high))};
      }
    }
  }

  // The chunks that this thread's load() brought.
  __device__ void for_each_own_chunk(auto visit) {
    const int thread = static_cast<int>(threadIdx.x) % kWarpgroupSize;
#pragma unroll 1
    for (int index = thread / kLanes; index < kQueries; index += kWarpgroupSize / kLanes) {
#pragma unroll
      for (int block = kBlocks - kHeld; block < kBlocks; ++block)
        visit(chunk(index, block, thread % kLanes));
    }
  }

  // By the scorer, after its last write and before wgmma reads them.
  __device__ void publish() {
    fence_async_proxy();
    sync_scorer();
  }

  __device__ uint4& chunk(int index, int block, int chunk) {
    const int held = block - (kBlocks - kHeld);
    return *reinterpret_cast<uint4*>(bytes + chunk_offset(index, chunk, kStride) +
                                     held * kBlockBytes);
  }

  __device__ Descriptor operand(int block, int step) const {
    return Descriptor(shared_address(bytes), kStride) +
           ((block - (kBlocks - kHeld)) * kBlockBytes + step * kColumnStepBytes);
  }

  alignas(kBlockBytes) unsigned char bytes[kQueries / kGroupRows * kStride];
};

}  // namespace kvgate::kernels::hopper::mla
