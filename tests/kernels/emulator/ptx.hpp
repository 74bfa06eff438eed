// Stands in for every header of kernels/ptx/sm80, following the PTX manual.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <numbers>

namespace kvgate::kernels {

// barrier.cuh

template <int kId>
void named_barrier_sync(int threads) {
  emulator::barrier(kId, threads);
}
inline bool named_barrier_any(int id, int threads, bool condition) {
  return emulator::barrier(id, threads, condition);
}
inline bool unaligned_barrier_any(int id, int threads, bool condition) {
  return emulator::barrier(id, threads, condition);
}
inline uint32_t count_arrival(uint32_t* counter, uint32_t last) {
  return std::exchange(*counter, *counter >= last ? 0 : *counter + 1);
}
inline uint32_t load_acquire(const uint32_t* counter) {
  emulator::yield();
  return *counter;
}

// convert.cuh

template <class Element>
uint32_t pack_pair(float low, float high) {
  return Element::Format::encode(low) | uint32_t{Element::Format::encode(high)} << 16;
}
template <class Element>
float2 unpack_pair(uint32_t pair) {
  return {Element::Format::decode(pair & 0xffff), Element::Format::decode(pair >> 16)};
}
template <int kLow, int kHigh>
uint32_t extend_bytes(uint32_t bytes) {
  const auto extended = [&](int i) -> uint16_t { return static_cast<int8_t>(bytes >> 8 * i); };
  return extended(kLow) | uint32_t{extended(kHigh)} << 16;
}
inline uint32_t multiply_bf16_pairs(uint32_t a, uint32_t b) {
  return pack_pair<__nv_bfloat16>(Bf16::decode(a) * Bf16::decode(b),
                                  Bf16::decode(a >> 16) * Bf16::decode(b >> 16));
}
template <bool kSaturates>
uint32_t multiply_add_half_pairs(uint32_t a, uint32_t b, uint32_t c) {
  const auto half = [&](int shift) {
    const auto of = [&](uint32_t pair) { return Fp16::decode(pair >> shift & 0xffff); };
    const float result = fmaf(of(a), of(b), of(c));
    return kSaturates ? __saturatef(result) : result;
  };
  return pack_pair<__half>(half(0), half(16));
}

// copy.cuh

inline void copy_async(uint32_t to, const void* from, bool valid = true) {
  emulator::start_copy(to, from, 16, valid);
}
enum class Eviction { normal, first };
inline void copy_async(uint32_t to, const void* from, bool valid, Eviction /*eviction*/) {
  copy_async(to, from, valid);
}
inline void stream_async(uint32_t to, const void* from, bool valid) { copy_async(to, from, valid); }
inline void copy_word_async(uint32_t to, const void* from, bool valid = true) {
  emulator::start_copy(to, from, 4, valid);
}
inline void stream_word_async(uint32_t to, const void* from, bool valid) {
  copy_word_async(to, from, valid);
}
inline void commit_async_copies() { emulator::commit_copies(); }
template <int kPending>
void wait_async_copies() {
  emulator::land_copies(kPending);
}
inline float4 load_if(bool condition, const float* from) {
  return condition ? *reinterpret_cast<const float4*>(from) : float4{};
}
template <class Vector>
Vector load_once(bool condition, const Vector* from) {
  return condition ? *from : Vector{};
}
template <class Vector>
void store_once(bool condition, Vector* to, Vector value) {
  if (condition) *to = value;
}
inline void prefetch_to_l2(const void* /*line*/) {}

// math.cuh

inline constexpr float kLog2e = std::numbers::log2e_v<float>;
inline constexpr float kLn2 = std::numbers::ln2_v<float>;
inline float fast_exp2(float x) { return x < -126 ? 0 : exp2f(x); }

// mma.cuh

template <bool kTransposed>
uint4 emulate_ldmatrix(uint32_t row_address) {
  using Row = std::array<uint16_t, 8>;
  const unsigned lane = emulator::lane();
  const emulator::Lanes rows("ldmatrix",
                             *reinterpret_cast<Row*>(emulator::shared_range(row_address, 16)));
  const auto pair = [&](unsigned matrix) {
    const auto at = [&](unsigned column) -> uint32_t {
      return kTransposed ? rows[8 * matrix + column][lane / 4]
                         : rows[8 * matrix + lane / 4][column];
    };
    return at(lane % 4 * 2) | at(lane % 4 * 2 + 1) << 16;
  };
  return {pair(0), pair(1), pair(2), pair(3)};
}
inline uint4 load_matrices(uint32_t row_address) { return emulate_ldmatrix<false>(row_address); }
inline uint4 load_matrices_transposed(uint32_t row_address) {
  return emulate_ldmatrix<true>(row_address);
}

inline uint32_t transpose_matrix(uint32_t matrix) {
  const unsigned lane = emulator::lane();
  const emulator::Lanes pairs("movmatrix", matrix);
  const auto at = [&](unsigned row) {
    return pairs[4 * row + lane / 8] >> lane / 4 % 2 * 16 & 0xffff;
  };
  return at(lane % 4 * 2) | at(lane % 4 * 2 + 1) << 16;
}

template <class Element>
void mma_16x8x16(float* sum, uint4 a, uint2 b) {
  // A lane's four values of its upper row, of its lower row, and of its column.
  using Values = std::array<std::array<float, 4>, 3>;
  const auto decode = [](uint32_t low, uint32_t high) {
    using Format = typename Element::Format;
    return std::array{Format::decode(low & 0xffff), Format::decode(low >> 16),
                      Format::decode(high & 0xffff), Format::decode(high >> 16)};
  };
  const unsigned lane = emulator::lane();
  const emulator::Lanes all("mma", Values{decode(a.x, a.z), decode(a.y, a.w), decode(b.x, b.y)});
  for (unsigned i = 0; i < 4; ++i) {
    double total = sum[i];
    for (unsigned part = 0; part < 4; ++part) {
      const auto& row = all[lane / 4 * 4 + part][i / 2];
      const auto& column = all[(lane % 4 * 2 + i % 2) * 4 + part][2];
      for (int k = 0; k < 4; ++k) total += double{row[k]} * column[k];
    }
    sum[i] = static_cast<float>(total);
  }
}

// shared_memory.cuh

inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(static_cast<const char*>(pointer) - emulator::shared_memory());
}
template <class Layout>
Layout& dynamic_shared() {
  return *reinterpret_cast<Layout*>(emulator::shared_memory());
}
template <class Layout>
Layout& shared_at(uint32_t address) {
  return *reinterpret_cast<Layout*>(emulator::shared_memory() + address);
}

}  // namespace kvgate::kernels
