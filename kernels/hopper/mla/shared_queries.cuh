// A block's queries in shared memory.
#pragma once

#include "hopper/mla/pipeline.cuh"

namespace kvgate::kernels::hopper::mla {

// kHeld blocks of each query from kFirst on, laid out as a tile is.
template <int kQueries, int kHeld, int kFirst = 0>
struct SharedQueries {
  static constexpr int kStride = kHeld * kBlockBytes;
  static constexpr int kSteps = kHeld * mla::kSteps;
  static constexpr int kLanes = kBlockColumns / kChunkColumns;

  // By the scorer. A query that does not exist is zero.
  __device__ void load(const Params& params, const Piece& piece) {
    const int thread = static_cast<int>(threadIdx.x) % kWarpgroupSize;
#pragma unroll 1
    for (int index = thread / kLanes; index < kQueries; index += kWarpgroupSize / kLanes) {
      const BlockQuery mine(params, piece.row, index);
      const uint4* from = reinterpret_cast<const uint4*>(mine.query.in<uint16_t>(params.args.q)) +
                          kFirst * kLanes + thread % kLanes;
      const uint32_t to = shared_address(bytes) + chunk_offset(index, thread % kLanes, kStride);
#pragma unroll
      for (int block = 0; block < kHeld; ++block)
        copy_async(to + block * kBlockBytes, from + block * kLanes, mine.exists);
    }
    commit_async_copies();
    wait_async_copies<0>();
  }

  // By the scorer, after its last write and before wgmma reads them.
  __device__ void publish() {
    fence_async_proxy();
    sync_scorer();
  }

  __device__ uint4& chunk(int index, int block, int chunk) {
    const int held = block - kFirst;
    return *reinterpret_cast<uint4*>(bytes + chunk_offset(index, chunk, kStride) +
                                     held * kBlockBytes);
  }

  __device__ Descriptor operand(int block, int step) const {
    return Descriptor(shared_address(bytes), kStride) +
           ((block - kFirst) * kBlockBytes + step * kColumnStepBytes);
  }

  alignas(kBlockBytes) unsigned char bytes[kQueries / kGroupRows * kStride];
};

}  // namespace kvgate::kernels::hopper::mla
