// The transposed kernel's products on a 16-bit tile, which wgmma reads where it lies.
#pragma once

#include "hopper/mla/shared_queries.cuh"

namespace kvgate::kernels::hopper::mla {

template <class Element, int kQueries>
class Operands16 {
 public:
  using Fragment = float[kQueries / 2];
  using Queries = SharedQueries<kQueries, kBlocks>;
  static constexpr int kStages = 2;
  static constexpr int kStageBytes = kTileBytes;
  static constexpr float kValueFactor = 1.0f;
  static constexpr int kLogPrescale = 0;

  // The weights take the place of the RoPE block, which is then no longer needed.
  static constexpr int kWeightsAt = kWeightsOffset;
  static constexpr int kWeightsStride = kGroupBytes;
  static __device__ uint32_t pack_weights(float low, float high) {
    return pack_pair<Element>(low, high);
  }

  static __device__ int key_of(int row) { return row; }

  static __device__ float2 multiply(Fragment& scores, const Queries& queries, uint32_t tile,
                                    auto /*issued*/) {
    const Descriptor keys(tile, kGroupBytes);
    wgmma_begin();
#pragma unroll
    for (int i = 0; i < kBlocks * kSteps; ++i) {
      const int block = i / kSteps, step = i % kSteps;
      wgmma<Element>(scores, keys + (block * kBlockBytes + step * kColumnStepBytes),
                     queries.operand(block, step), i > 0);
    }
    wgmma_commit();
    wgmma_wait();
    pin(scores);
    return {1.0f, 1.0f};
  }

  static __device__ void add_tile(Fragment (&sums)[kSummerBlocks], uint32_t tile, int summer) {
    const Descriptor values(tile + summer * kSummerBlocks * kBlockBytes, kGroupBytes, kBlockBytes);
    const Descriptor weights(tile + kWeightsAt, kWeightsStride);
    wgmma_begin();
#pragma unroll
    for (int i = 0; i < kSteps * kSummerBlocks; ++i) {
      const int step = i / kSummerBlocks, block = i % kSummerBlocks;
      wgmma<Element, Major::mn>(sums[block], values + (block * kBlockBytes + step * kKeyStepBytes),
                                weights + step * kColumnStepBytes);
    }
    wgmma_commit();
    wgmma_wait();
  }

  // Stores this thread's two sums of one query and block, among all columns.
  template <class Value>
  static __device__ void store(Value* out, int block, float upper, float lower) {
    out += block * kBlockColumns + warp_in_group() * 16 + lane_index() / 4;
    out[0] = static_cast<Value>(upper);
    out[8] = static_cast<Value>(lower);
  }
};

}  // namespace kvgate::kernels::hopper::mla
