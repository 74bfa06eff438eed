// Where scores stand against the cut.
#pragma once

#include "ptx/sm80/convert.cuh"
#include "topk/slice.cuh"

namespace kvgate::kernels::topk {

// Two bits for each of 16 scores: the lower for tied, and the upper for chosen. In shared memory
// they are neighbours, and in a register they may be a hand.
struct Marks {
  static constexpr int kScores = 16;

  static __device__ uint32_t tied_bit(uint32_t place) { return 1U << place % kScores * 2; }
  static __device__ uint32_t chosen_bit(uint32_t place) { return 2 * tied_bit(place); }

  __device__ uint32_t tied() const { return bits & 0x55555555; }
  __device__ uint32_t chosen() const { return bits & 0xaaaaaaaa; }

  // Those of a hand go among their neighbours, a vector's to a byte.
  __device__ void store_hand(Marks* all, int run) const {
    uint8_t* bytes = reinterpret_cast<uint8_t*>(all + run * kWarpSize) + lane_index();
#pragma unroll
    for (int i = 0; i < 4; ++i) bytes[i * kWarpSize] = static_cast<uint8_t>(bits >> 8 * i);
  }

  uint32_t bits;
};

// Calls visit(0 to 15) for each mark, from the highest down, which takes one instruction less.
template <class Visit>
__device__ void for_each_mark(uint32_t bits, Visit visit) {
  while (bits != 0) {
    const uint32_t bit = 31 - __clz(static_cast<int>(bits));
    bits ^= 1U << bit;
    visit(static_cast<int>(bit / 2));
  }
}

struct HandCodes {
  __device__ HandCodes(const Bins& bins, const Hand& hand) {
#pragma unroll
    for (int i = 0; i < kHandScores; ++i) at[i] = bins.code_of(hand.scores[i]);
  }

  int at[kHandScores];
};

// A hand's codes in pairs. Each part has one vector in its low halves, and another in its high.
class HandBins {
 public:
  static constexpr int kRunBytes = kRunScores * sizeof(uint16_t);

  HandBins() = default;
  __device__ explicit HandBins(const HandCodes& codes) {
    const auto pair = [&](int i) -> uint32_t { return codes.at[i] + codes.at[i + 8] * 0x10000; };
#pragma unroll
    for (int i = 0; i < 2; ++i)
      parts_[i] = {pair(4 * i), pair(4 * i + 1), pair(4 * i + 2), pair(4 * i + 3)};
  }

  __device__ HandBins(const uint4* kept, int run)
      : parts_{kept[place(run)], kept[place(run) + kWarpSize]} {}
  __device__ void store(uint4* kept, int run) const {
    kept[place(run)] = parts_[0];
    kept[place(run) + kWarpSize] = parts_[1];
  }

  // A bin gives 0, 1/2 or 1 as it is below, at or above the cut. Added to 1,024 with the weights 2,
  // 8, 32 and 128, four of those are their marks, in the low byte of an FP16 number.
  __device__ Marks mark(int cut_bin) const {
    constexpr uint32_t kBoth = 0x10001, kHalf = 0x3800, kTwo = 0x4000, kTimesFour = 0x800;
    constexpr uint32_t kMinusHalfOfFirst = 0xe000;
    const uint32_t offset = multiply_add_half_pairs<false>((kMinusHalfOfFirst + cut_bin) * kBoth,
                                                           0x3c00 * kBoth, kHalf * kBoth);
    const auto mark_part = [&](uint4 part) {
      const uint32_t pairs[] = {part.x, part.y, part.z, part.w};
      uint32_t sum = Bins::kFirstCode * kBoth;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t standing = multiply_add_half_pairs<true>(pairs[i], kHalf * kBoth, offset);
        sum = multiply_add_half_pairs<false>(standing, (kTwo + i * kTimesFour) * kBoth, sum);
      }
      return sum;
    };
    return {__byte_perm(mark_part(parts_[0]), mark_part(parts_[1]), 0x6240)};
  }

 private:
  static __device__ int place(int run) { return 2 * run * kWarpSize + lane_index(); }

  uint4 parts_[2];
};

}  // namespace kvgate::kernels::topk
