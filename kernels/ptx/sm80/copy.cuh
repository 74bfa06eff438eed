// Loads and stores of global memory, and asynchronous copies from it to shared addresses.
#pragma once

#include <cstdint>

namespace kvgate::kernels {

// L2 policies, as `createpolicy` encodes them from sm_80 to sm_120. A cache that is read once
// should not push out what will be read again.
enum class Eviction : uint64_t {
  normal = 0x1000000000000000,
  first = 0x12F0000000000000,
};

// 16 bytes by this thread; if not `valid`, zeros are written and nothing is read.
__device__ inline void copy_async(uint32_t to, const void* from, bool valid = true) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(valid ? 16 : 0)
               : "memory");
}
// The same under a policy, and for data that is read once.
__device__ inline void copy_async(uint32_t to, const void* from, bool valid, Eviction eviction) {
  asm volatile(
      "cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(to),
      "l"(from), "r"(valid ? 16 : 0), "l"(static_cast<uint64_t>(eviction))
      : "memory");
}
__device__ inline void stream_async(uint32_t to, const void* from, bool valid) {
  copy_async(to, from, valid, Eviction::first);
}
// copy_async for 4 bytes.
__device__ inline void copy_word_async(uint32_t to, const void* from, bool valid = true) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from),
               "r"(valid ? 4 : 0)
               : "memory");
}
__device__ inline void stream_word_async(uint32_t to, const void* from, bool valid) {
  asm volatile("cp.async.ca.shared.global.L2::cache_hint [%0], [%1], 4, %2, %3;" ::"r"(to),
               "l"(from), "r"(valid ? 4 : 0), "l"(static_cast<uint64_t>(Eviction::first))
               : "memory");
}
__device__ inline void commit_async_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}
// Waits until at most kPending of this thread's latest groups are still in flight.
template <int kPending>
__device__ void wait_async_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Four values from L2, or zeros. There is no branch, so that several are in flight at once.
__device__ inline float4 load_if(bool condition, const float* from) {
  float4 v{};
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4]; }"
      : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w)
      : "l"(from), "r"(int{condition})
      : "memory");
  return v;
}

// For data that the launch reads once, and writes once. Unless `condition` holds, a load gives
// zeros and a store does nothing.
__device__ inline uint4 load_once(bool condition, const uint4* from) {
  uint4 v{};
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.b32 {%0, %1, %2, %3}, [%4]; }"
               : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w)
               : "l"(from), "r"(int{condition}));
  return v;
}
__device__ inline uint2 load_once(bool condition, const uint2* from) {
  uint2 v{};
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global.v2.b32 {%0, %1}, [%2]; }"
               : "+r"(v.x), "+r"(v.y)
               : "l"(from), "r"(int{condition}));
  return v;
}
__device__ inline void store_once(bool condition, uint4* to, uint4 v) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p st.global.v4.b32 [%4], {%0, %1, %2, %3}; }" ::"r"(
          v.x),
      "r"(v.y), "r"(v.z), "r"(v.w), "l"(to), "r"(int{condition}));
}
__device__ inline void store_once(bool condition, uint2* to, uint2 v) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %3, 0; @p st.global.v2.b32 [%2], {%0, %1}; }" ::"r"(v.x),
      "r"(v.y), "l"(to), "r"(int{condition}));
}

__device__ inline void prefetch_to_l2(const void* line) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
}

}  // namespace kvgate::kernels
