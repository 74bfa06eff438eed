// Warpgroup matrix instructions: sum (64 x N, FP32) += a (64 x K) * b (N x K), where K is 32 bytes
// of elements and N is a power of two from 8 to 256.
//
// A thread holds N / 2 sums. In warp w of the warpgroup, lane l has rows 16 w + l / 4 and that plus
// 8: sum[4 j + 2 r + c] is in the r-th of those rows and in column 8 j + 2 (l % 4) + c.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>
#include <type_traits>

namespace kvgate::kernels {

inline constexpr int kWarpgroupSize = 128;

// Which axis of an operand is contiguous in shared memory. FP8 operands must be Major::k.
enum class Major { k, mn };

// The span of a swizzle, which is also the length of an operand's rows in shared memory.
enum class Swizzle : uint32_t { bytes_128 = 1, bytes_64 = 2, bytes_32 = 3 };

// Where the 16-byte `chunk` of `row` lies in a tile of 128-byte rows under the 128-byte swizzle.
__device__ constexpr uint32_t swizzle_128(uint32_t row, uint32_t chunk) {
  return row * 128 + ((chunk ^ (row % 8)) * 16);
}

// An operand in shared memory: groups of 8 swizzled rows, each aligned to its own size.
class Descriptor {
 public:
  // `group_stride` leads to the next 8 rows. `span_stride` leads to the rows' next span, which only
  // a Major::mn operand wider than one span needs. Both are in bytes.
  __device__ explicit Descriptor(uint32_t address, uint32_t group_stride = 1024,
                                 uint32_t span_stride = 0, Swizzle swizzle = Swizzle::bytes_128)
      : low_((address & 0x3ffff) >> 4 | span_stride >> 4 << 16),
        high_(group_stride >> 4 | static_cast<uint32_t>(swizzle) << 30) {}

  // The operand that starts `bytes` further on, before swizzling.
  __device__ Descriptor operator+(uint32_t bytes) const {
    Descriptor moved = *this;
    moved.low_ += bytes >> 4;
    return moved;
  }
  __device__ uint64_t bits() const { return uint64_t{high_} << 32 | low_; }

 private:
  uint32_t low_;
  uint32_t high_;
};

// Inline PTX must name every register, so each N has its own pair of overloads:
//   wgmma<Element, kA, kB>(sum, a, b, accumulate)   with `a` in shared memory
//   wgmma<Element, kB>(sum, a, b, accumulate)       with `a` in registers, as mma.sync holds it
#define KVGATE_NAMES_4 "%0,%1,%2,%3"
#define KVGATE_NAMES_8 KVGATE_NAMES_4 ",%4,%5,%6,%7"
#define KVGATE_NAMES_16 KVGATE_NAMES_8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define KVGATE_NAMES_32 \
  KVGATE_NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define KVGATE_NAMES_64                                              \
  KVGATE_NAMES_32                                                    \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
  ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define KVGATE_NAMES_128                                                         \
  KVGATE_NAMES_64                                                                \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"             \
  ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"             \
  ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
  ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define KVGATE_SUMS_4(i) "+f"(sum[i]), "+f"(sum[i + 1]), "+f"(sum[i + 2]), "+f"(sum[i + 3])
#define KVGATE_SUMS_8(i) KVGATE_SUMS_4(i), KVGATE_SUMS_4(i + 4)
#define KVGATE_SUMS_16(i) KVGATE_SUMS_8(i), KVGATE_SUMS_8(i + 8)
#define KVGATE_SUMS_32(i) KVGATE_SUMS_16(i), KVGATE_SUMS_16(i + 16)
#define KVGATE_SUMS_64(i) KVGATE_SUMS_32(i), KVGATE_SUMS_32(i + 32)
#define KVGATE_SUMS_128(i) KVGATE_SUMS_64(i), KVGATE_SUMS_64(i + 64)
#define KVGATE_WGMMA_SHARED(n, count, types, transposes, p, a_, b_)                             \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, " p                                              \
               ", 0; wgmma.mma_async.sync.aligned.m64n" #n types " {" KVGATE_NAMES_##count      \
               "}, " a_ ", " b_ ", p, 1, 1" transposes "; }"                                    \
               : KVGATE_SUMS_##count(0)                                                         \
               : "r"(int{accumulate}), "l"(a.bits()), "l"(b.bits()), "n"(int{kA == Major::mn}), \
                 "n"(int{kB == Major::mn}))
#define KVGATE_WGMMA_REGISTERS(n, count, types, transposes, p, a_, b_)                        \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, " p                                            \
               ", 0; wgmma.mma_async.sync.aligned.m64n" #n types " {" KVGATE_NAMES_##count    \
               "}, " a_ ", " b_ ", p, 1, 1" transposes "; }"                                  \
               : KVGATE_SUMS_##count(0)                                                       \
               : "r"(int{accumulate}), "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b.bits()), \
                 "n"(int{kB == Major::mn}))
// FP8 instructions have no operands that say what is transposed.
#define KVGATE_WGMMA_BY_TYPE(form, n, count, transposes, ...)                \
  if constexpr (std::is_same_v<Element, __half>) {                           \
    form(n, count, "k16.f32.f16.f16", transposes, __VA_ARGS__);              \
  } else if constexpr (std::is_same_v<Element, __nv_bfloat16>) {             \
    form(n, count, "k16.f32.bf16.bf16", transposes, __VA_ARGS__);            \
  } else {                                                                   \
    static_assert(std::is_same_v<Element, __nv_fp8_e4m3> && kB == Major::k); \
    form(n, count, "k32.f32.e4m3.e4m3", "", __VA_ARGS__);                    \
  }
#define KVGATE_WGMMA(n, count, o0, o1, o2, o3, o4, o5, o6)                                         \
  template <class Element, Major kA = Major::k, Major kB = Major::k>                               \
  __device__ void wgmma(float (&sum)[count], Descriptor a, Descriptor b, bool accumulate = true) { \
    static_assert(sizeof(Element) == 2 || kA == Major::k);                                         \
    KVGATE_WGMMA_BY_TYPE(KVGATE_WGMMA_SHARED, n, count, ", " o3 ", " o4, o0, o1, o2)               \
  }                                                                                                \
  template <class Element, Major kB = Major::k>                                                    \
  __device__ void wgmma(float (&sum)[count], uint4 a, Descriptor b, bool accumulate = true) {      \
    KVGATE_WGMMA_BY_TYPE(KVGATE_WGMMA_REGISTERS, n, count, ", " o6, o0,                            \
                         "{" o1 "," o2 "," o3 "," o4 "}", o5)                                      \
  }
KVGATE_WGMMA(8, 4, "%4", "%5", "%6", "%7", "%8", "%9", "%10")
KVGATE_WGMMA(16, 8, "%8", "%9", "%10", "%11", "%12", "%13", "%14")
KVGATE_WGMMA(32, 16, "%16", "%17", "%18", "%19", "%20", "%21", "%22")
KVGATE_WGMMA(64, 32, "%32", "%33", "%34", "%35", "%36", "%37", "%38")
KVGATE_WGMMA(128, 64, "%64", "%65", "%66", "%67", "%68", "%69", "%70")
KVGATE_WGMMA(256, 128, "%128", "%129", "%130", "%131", "%132", "%133", "%134")

// Keeps the compiler from moving accesses to these sums across this point. It does not know that
// wgmma is asynchronous, so they are pinned before wgmma_begin() and after wgmma_wait().
template <int kCount>
__device__ void pin(float (&sum)[kCount]) {
#pragma unroll
  for (float& value : sum) asm volatile("" : "+f"(value)::"memory");
}

// Comes before a batch of wgmma, and after any other access to its registers.
__device__ inline void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Ends a batch.
__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most kPending of this warp's latest batches are unfinished.
template <int kPending = 0>
__device__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Trades registers with the block's other warpgroups. Each thread began with kAtLaunch.
template <int kCount, int kAtLaunch>
__device__ void set_registers() {
  if constexpr (kCount > kAtLaunch)
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
  if constexpr (kCount < kAtLaunch)
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

}  // namespace kvgate::kernels
