// A thread's place in its warp, and exchanges between lanes.
#pragma once

#include <cstdint>

namespace kvgate::kernels {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;

// The warp's index, in a form that the compiler knows to be the same in every lane.
__device__ inline int warp_index() {
  return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarpSize), 0);
}

__device__ inline int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }

// In the result of a matrix instruction, a lane holds this row and that plus 8, and this column and
// the next.
__device__ inline int fragment_row() { return lane_index() / 4; }
__device__ inline int fragment_column() { return lane_index() % 4 * 2; }

// Keeps what follows from `value` in the rare branch that needs it, and out of a loop's registers.
__device__ inline int not_hoisted(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Keeps the compiler from putting off the work on an address until its first use.
template <class Value>
__device__ Value* worked_out(Value* pointer) {
  auto address = reinterpret_cast<uintptr_t>(pointer);
#ifdef __CUDA_ARCH__
  asm volatile("" : "+l"(address));
#endif
  return reinterpret_cast<Value*>(address);
}

// The same value, which the compiler can no longer keep in a register of the whole warp, or work
// out anew. ptxas 13.0 wrongly encodes a copy with an L2 policy whose destination has such a part.
__device__ inline uint32_t in_each_lane(uint32_t value) {
  return __shfl_sync(kAllLanes, value + lane_index(), lane_index()) - lane_index();
}

// The pointer that another lane holds.
__device__ inline const char* pointer_of_lane(const char* pointer, int lane) {
  return reinterpret_cast<const char*>(
      __shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(pointer), lane));
}

// Among four neighbouring lanes, word i of lane j becomes word j of lane i. This turns 16
// contiguous bytes per lane into matrix fragments, and back.
__device__ inline uint4 transpose_quad(uint4 words) {
  const auto trade = [](uint32_t& low, uint32_t& high, int distance) {
    const bool upper = (lane_index() & distance) != 0;
    const uint32_t received = __shfl_xor_sync(kAllLanes, upper ? low : high, distance);
    low = upper ? received : low;
    high = upper ? high : received;
  };
  trade(words.x, words.y, 1);
  trade(words.z, words.w, 1);
  trade(words.x, words.z, 2);
  trade(words.y, words.w, 2);
  return words;
}

}  // namespace kvgate::kernels
