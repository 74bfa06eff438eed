// How each format's keys become operands of the matrix instruction.
//
// A warp's share of a key is some steps of 16 columns. The first eight are its share of the value
// too. FP8 steps come first, and are widened to the type of the output, Element, by moving bits.
// That leaves them far too small if it is BF16, so queries and weights are raised to match.
#pragma once

#include <type_traits>

#include "gpu/products.cuh"
#include "gpu/warp.cuh"
#include "mma/mla/params.hpp"
#include "ptx/sm80/convert.cuh"
#include "ptx/sm80/shared_memory.cuh"

namespace kvgate::kernels::mma::mla {

inline constexpr int kValueSteps = mla_latent_dim / 16 / kCrewWarps;

template <Keys kKeysType, class ElementType>
struct Format {
  using Element = ElementType;
  static constexpr Keys kKeys = kKeysType;
  static constexpr bool kHalf = std::is_same_v<Element, __half>;
  static constexpr int kPitch = key_pitch(kKeys);
  static constexpr int kKeySteps = kKeys == Keys::packed_584 ? kValueSteps : kValueSteps + 1;
  static constexpr int kFp8Steps = kKeys == Keys::plain_16bit ? 0
                                   : kKeys == Keys::plain_fp8 ? kKeySteps
                                                              : kKeySteps - 1;

  // A 656-byte token has a scale for each warp's steps, and a 584-byte one for each step of all the
  // warps. Those follow the key's bytes here, and raise its FP8 steps to 2^-24 of their values.
  static constexpr int kScalesAt = kKeys == Keys::packed_656 ? mla_latent_dim : key_bytes(kKeys);
  static constexpr float kQueryBoost = kHalf ? 1 : kKeys == Keys::packed_584 ? 0x1p24f : 0x1p80f;
  static constexpr float kWeightBoost = kHalf ? kHalfPrescale
                                        : kFp8Steps == 0 || kKeys == Keys::packed_584 ? 1
                                                                                      : 0x1p96f;

  static constexpr __device__ int column(int step, int share) {
    if (kKeys == Keys::packed_584) return 64 * step + 16 * share;
    return step < kValueSteps ? 128 * share + 16 * step : mla_latent_dim + 16 * share;
  }
  static constexpr __device__ int byte(int step, int share) {
    if (kFp8Steps == 0) return 2 * column(step, share);
    if (step < kFp8Steps) return column(step, share);
    return key_bytes(kKeys) - 2 * mla_rope_dim + 32 * share;
  }

  // By how much an FP8 step's operand is too small.
  static __device__ float shortfall(const Params& params) {
    return kKeys == Keys::packed_584 ? 0x1p24f : params.widening.shortfall;
  }
};

// One warp's view of a tile.
template <class F>
class Tile {
 public:
  __device__ Tile(const Params& params, const char* keys, int share)
      : widening_(params.widening), keys_(keys), share_(share) {}

  // Calls use(step, operands) in order. x and y are the second operand for the first 8 keys, and z
  // and w for the rest. Of an FP8 step a lane has four columns in a row, not two pairs 8 apart.
  template <class Use>
  __device__ void for_each_key_step(Use use) const {
    const uint2 powers[] = {powers_of(fragment_row()), powers_of(fragment_row() + 8)};
    for_each_fp8_step<F::kFp8Steps>(load_matrices, [&](int step, uint32_t early, uint32_t late) {
      const uint32_t first = factors(powers[0], powers[0], step);
      const uint32_t second = factors(powers[1], powers[1], step);
      use(step, uint4{widen<0, 1>(early, first), widen<2, 3>(early, first),
                      widen<0, 1>(late, second), widen<2, 3>(late, second)});
    });
    const uint32_t lane = lane_index();
    const uint32_t origin = address(lane % 8 + lane / 16 * 8, lane / 8 % 2 * 16);
#pragma unroll
    for (int step = F::kFp8Steps; step < F::kKeySteps; ++step)
      use(step, load_matrices(origin + F::byte(step, share_)));
  }

  // The same for the values, with the first 8 columns and the rest; in an FP8 step, with the even
  // columns and the odd.
  template <class Use>
  __device__ void for_each_value_step(Use use) const {
    constexpr int kFp8Steps = smaller(F::kFp8Steps, kValueSteps);
    uint2 powers[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) powers[i] = powers_of(own_key(i));
    for_each_fp8_step<kFp8Steps>(
        load_matrices_transposed, [&](int step, uint32_t early, uint32_t late) {
          const uint32_t first = factors(powers[0], powers[1], step);
          const uint32_t second = factors(powers[2], powers[3], step);
          use(step, uint4{widen<0, 2>(early, first), widen<0, 2>(late, second),
                          widen<1, 3>(early, first), widen<1, 3>(late, second)});
        });
    const uint32_t origin = address(lane_index() % 16, lane_index() / 16 * 16);
#pragma unroll
    for (int step = kFp8Steps; step < kValueSteps; ++step)
      use(step, load_matrices_transposed(origin + F::byte(step, share_)));
  }

  // A lane has scores and weights for these four keys.
  static __device__ int own_key(int i) { return fragment_column() + i / 2 * 8 + i % 2; }

  // The scale of this warp's FP8 steps, if tokens have 656 bytes.
  __device__ float scale_of(int key) const {
    return reinterpret_cast<const float*>(keys_ + key * F::kPitch + F::kScalesAt)[share_];
  }

 private:
  __device__ uint32_t address(uint32_t key, uint32_t byte) const {
    return shared_address(keys_) + key * F::kPitch + byte;
  }

  // Calls use(step, codes of the first 8 keys, codes of the rest). One load takes two steps; after
  // an odd last step it takes bytes that are still within the key's pitch.
  template <int kSteps, class Load, class Use>
  __device__ void for_each_fp8_step(Load load, Use use) const {
    const uint32_t origin =
        address(lane_index() % 16, lane_index() / 16 * (F::byte(1, 0) - F::byte(0, 0)));
#pragma unroll
    for (int step = 0; step < kSteps; step += 2) {
      const uint4 codes = load(origin + F::byte(step, share_));
      use(step, codes.x, codes.y);
      if (step + 1 < kSteps) use(step + 1, codes.z, codes.w);
    }
  }

  // The exponents of a 584-byte token's scales.
  __device__ uint2 powers_of(int key) const {
    if constexpr (F::kKeys != Keys::packed_584) return {};
    return *reinterpret_cast<const uint2*>(keys_ + key * F::kPitch + F::kScalesAt);
  }

  // Two keys' scales for a step, times 2^96, in BF16.
  static __device__ uint32_t factors(uint2 low, uint2 high, int step) {
    const uint32_t pair = __byte_perm(step < 4 ? low.x : low.y, step < 4 ? high.x : high.y,
                                      0x0400 + 0x0101 * (step % 4));
    return ((pair & 0x00ff00ff) + 0x00600060) << 7;
  }

  template <int kLow, int kHigh>
  __device__ uint32_t widen(uint32_t codes, uint32_t by) const {
    const uint32_t pair = widening_(extend_bytes<kLow, kHigh>(codes));
    return F::kKeys == Keys::packed_584 ? multiply_bf16_pairs(pair, by) : pair;
  }

  const Widening& widening_;
  const char* keys_;
  int share_;
};

// A lane's part of a warp's steps of one query, in the order of columns that Tile gives it.
template <class F>
__device__ void load_query(uint2 (&steps)[F::kKeySteps], const Params& params, int64_t offset,
                           int share) {
  const HeadRows& q = params.args.q;
  const int part = lane_index() % 4;
  if (F::kKeys == Keys::plain_fp8 && !F::kHalf && q.dtype != KVGATE_BF16) {
    const uint8_t* row = static_cast<const uint8_t*>(q.data) + offset;
    const float up = params.widening.shortfall;
    const uint32_t whole = pack_pair<__nv_bfloat16>(up, up);
#pragma unroll
    for (int step = 0; step < F::kKeySteps; ++step) {
      const uint32_t codes =
          __ldg(reinterpret_cast<const uint32_t*>(row + F::column(step, share)) + part);
      steps[step] = {multiply_bf16_pairs(params.widening(extend_bytes<0, 1>(codes)), whole),
                     multiply_bf16_pairs(params.widening(extend_bytes<2, 3>(codes)), whole)};
    }
    return;
  }
  const uint16_t* row = static_cast<const uint16_t*>(q.data) + offset;
#pragma unroll
  for (int step = 0; step < F::kKeySteps; ++step) {
    const auto* pairs = reinterpret_cast<const uint32_t*>(row + F::column(step, share));
    steps[step] = step < F::kFp8Steps ? __ldg(reinterpret_cast<const uint2*>(pairs) + part)
                                      : uint2{__ldg(pairs + part), __ldg(pairs + 4 + part)};
  }
}

template <class F>
__device__ void boost_query(uint2 (&steps)[F::kKeySteps]) {
  if constexpr (!F::kHalf) {
    const uint32_t boost = pack_pair<__nv_bfloat16>(F::kQueryBoost, F::kQueryBoost);
#pragma unroll
    for (int step = 0; step < F::kFp8Steps; ++step) {
      steps[step] = {multiply_bf16_pairs(steps[step].x, boost),
                     multiply_bf16_pairs(steps[step].y, boost)};
    }
  }
}

}  // namespace kvgate::kernels::mma::mla
