// How each format's keys become operands of the matrix instruction.
//
// A warp's share of a key is some steps of 16 columns. The first eight are its share of the value
// too. FP8 steps come first, and are widened to the type of the output, Element, by moving bits.
// That leaves them far too small if it is BF16, so queries and weights are raised to match.
#pragma once

#include <type_traits>

#include "gpu/products.cuh"
#include "gpu/row_tile.cuh"
#include "gpu/warp.cuh"
#include "mma/mla/params.hpp"
#include "ptx/sm80/convert.cuh"
#include "ptx/sm80/shared_memory.cuh"

namespace kvgate::kernels::mma::mla {

inline constexpr int kValueSteps = mla_latent_dim / 16 / kCrewWarps;

template <Keys kKeysType, class ElementType>
struct Format {
  using Element = ElementType;
  using Rows = RowTile<kTileKeys, row_bytes(kKeysType)>;
  static constexpr Keys kKeys = kKeysType;
  static constexpr bool kHalf = std::is_same_v<Element, __half>;
  static constexpr int kKeySteps = kKeys == Keys::packed_584 ? kValueSteps : kValueSteps + 1;
  static constexpr int kFp8Steps = kKeys == Keys::plain_16bit ? 0
                                   : kKeys == Keys::plain_fp8 ? kKeySteps
                                                              : kKeySteps - 1;

  // A 656-byte token has a scale for each warp's steps, and a 584-byte one for each step of all the
  // warps. Those raise its FP8 steps to 2^-24 of their values.
  static constexpr float kQueryBoost = kHalf ? 1 : kKeys == Keys::packed_584 ? 0x1p24f : 0x1p80f;
  static constexpr float kWeightBoost = kHalf ? kHalfPrescale
                                        : kFp8Steps == 0 || kKeys == Keys::packed_584 ? 1
                                                                                      : 0x1p96f;

  static constexpr __device__ int column(int step, int share) {
    if (kKeys == Keys::packed_584) return 64 * step + 16 * share;
    return step < kValueSteps ? 128 * share + 16 * step : mla_latent_dim + 16 * share;
  }
  // Where a step begins in a key's row of shared memory.
  static constexpr __device__ int chunk(int step, int share) {
    if (kFp8Steps == 0) return 2 * column(step, share) / kChunkBytes;
    if (step < kFp8Steps) return column(step, share) / kChunkBytes;
    return (value_bytes(kKeys) - 2 * mla_rope_dim) / kChunkBytes + 2 * share;
  }

  // By how much an FP8 step's operand is too small.
  static __device__ float shortfall(const Params& params) {
    return kKeys == Keys::packed_584 ? 0x1p24f : params.widening.shortfall;
  }
};

// What a stage holds beside its keys' values. A lane's own keys are side by side here.
template <class F, Keys = F::kKeys>
struct alignas(16) Notes {
  uint8_t exists[kTileKeys];
};
template <class F>
struct alignas(16) Notes<F, Keys::packed_656> {
  uint8_t exists[kTileKeys];
  float4 scales[kTileKeys];
};
template <class F>
struct alignas(16) Notes<F, Keys::packed_584> {
  uint8_t exists[kTileKeys];
  uint32_t powers[kTileKeys][2];
};

template <class F>
struct Stage {
  uint32_t offset;  // Of its values, from the first stage's.
  Notes<F>& notes;
};

// A lane has scores and weights for these four keys, whose notes are in these places.
__device__ inline int own_key(int i, unsigned lane) {
  return static_cast<int>(lane % 4 * 2) + i / 2 * 8 + i % 2;
}
__device__ inline int own_place(int i) { return 2 * fragment_column() + i; }

// Where a lane's ldmatrix rows are in the ring's first stage. An FP8 load takes two steps.
template <class F>
struct Origins {
  __device__ Origins(const char* first_stage, int share) {
    const uint32_t lane = lane_index();
    const auto at = [&](int step, uint32_t key, uint32_t chunks) {
      return shared_address(first_stage) + F::Rows::offset(key, F::chunk(step, share) + chunks);
    };
    const auto of_keys = [&](int step) {
      if (step < F::kFp8Steps)
        return at(step, lane % 16, lane / 16 * (F::chunk(1, 0) - F::chunk(0, 0)));
      return at(step, lane % 8 + lane / 16 * 8, lane / 8 % 2);
    };
    keys = in_each_lane(of_keys(0));
    last_keys = in_each_lane(of_keys(F::kKeySteps - 1));
    values = F::kFp8Steps == 0 ? in_each_lane(at(0, lane % 16, lane / 16)) : keys;
    if (F::kKeys == Keys::packed_584) last_values = at(kValueSteps - 1, lane % 16, lane / 16);
  }

  uint32_t keys, last_keys, values, last_values = 0;
};

// One warp's view of a tile, as a row of loads. A load has one 16-bit step, or two FP8 steps; after
// an odd last one it takes bytes that are still within the key's row.
template <class F>
class Tile {
 public:
  static constexpr int kFp8Loads = (F::kFp8Steps + 1) / 2;
  static constexpr int kKeyLoads = kFp8Loads + F::kKeySteps - F::kFp8Steps;
  static constexpr int kValueLoads =
      F::kFp8Steps >= kValueSteps ? kValueSteps / 2 : kFp8Loads + kValueSteps - F::kFp8Steps;

  __device__ Tile(const Params& params, const Origins<F>& origins, Stage<F> stage, int share)
      : widening_(params.widening), origins_(origins), stage_(stage), share_(share) {}

  __device__ uint4 load_keys(int load) const {
    return load_matrices(address(first_step(load), origins_.keys, origins_.last_keys));
  }
  __device__ uint4 load_values(int load) const {
    return load_matrices_transposed(
        address(first_step(load), origins_.values, origins_.last_values));
  }

  // Calls use(step, operands) for what a load gave. x and y are the second operand for the first 8
  // keys, and z and w for the rest. Of an FP8 step a lane has four columns in a row, not two pairs
  // 8 apart.
  template <class Use>
  __device__ void use_keys(int load, uint4 loaded, Use use) const {
    if (load >= kFp8Loads) return use(first_step(load), loaded);
    const int place = fragment_row() / 2 * 4 + fragment_row() % 2;
    for_each_fp8_step(load, loaded, [&](int step, uint32_t early, uint32_t late) {
      const uint32_t first = factors(place, place, step);
      const uint32_t second = factors(place + 2, place + 2, step);
      use(step, uint4{widen<0, 1>(early, first), widen<2, 3>(early, first),
                      widen<0, 1>(late, second), widen<2, 3>(late, second)});
    });
  }

  // The same for the values, with the first 8 columns and the rest; in an FP8 step, with the even
  // columns and the odd.
  template <class Use>
  __device__ void use_values(int load, uint4 loaded, Use use) const {
    if (load >= kFp8Loads) return use(first_step(load), loaded);
    for_each_fp8_step(load, loaded, [&](int step, uint32_t early, uint32_t late) {
      const uint32_t first = factors(own_place(0), own_place(1), step);
      const uint32_t second = factors(own_place(2), own_place(3), step);
      use(step, uint4{widen<0, 2>(early, first), widen<0, 2>(late, second),
                      widen<1, 3>(early, first), widen<1, 3>(late, second)});
    });
  }

  // The scale of this warp's FP8 steps, if tokens have 656 bytes.
  __device__ float scale_of(int place) const {
    return reinterpret_cast<const float*>(&stage_.notes.scales[place])[share_];
  }

 private:
  static __device__ int first_step(int load) {
    return load < kFp8Loads ? 2 * load : F::kFp8Steps + load - kFp8Loads;
  }

  // All steps but a key's last differ from the first by constants.
  __device__ uint32_t address(int step, uint32_t first, uint32_t last) const {
    if (step == F::kKeySteps - 1) return last + stage_.offset;
    return F::Rows::moved(first + stage_.offset, 0, F::chunk(step, 0) - F::chunk(0, 0));
  }

  // Calls use(step, codes of the first 8 keys, codes of the rest).
  template <class Use>
  static __device__ void for_each_fp8_step(int load, uint4 codes, Use use) {
    use(2 * load, codes.x, codes.y);
    if (2 * load + 1 < F::kFp8Steps) use(2 * load + 1, codes.z, codes.w);
  }

  // The scales of two 584-byte tokens for a step, times 2^96, in BF16.
  __device__ uint32_t factors(int low, int high, int step) const {
    if constexpr (F::kKeys == Keys::packed_584) {
      const auto word = [&](int place) { return stage_.notes.powers[place][step / 4]; };
      const uint32_t pair = __byte_perm(word(low), word(high), 0x0400 + 0x0101 * (step % 4));
      return ((pair & 0x00ff00ff) + 0x00600060) << 7;
    } else {
      return 0;
    }
  }

  template <int kLow, int kHigh>
  __device__ uint32_t widen(uint32_t codes, uint32_t by) const {
    const uint32_t pair = widening_(extend_bytes<kLow, kHigh>(codes));
    return F::kKeys == Keys::packed_584 ? multiply_bf16_pairs(pair, by) : pair;
  }

  const Widening& widening_;
  const Origins<F>& origins_;
  Stage<F> stage_;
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
