// A tile of cache rows in shared memory, which one warp gathers from wherever their pages lie.
#pragma once

#include <cstdint>
#include <numeric>

#include "gpu/warp.cuh"
#include "ptx/sm80/copy.cuh"
#include "ptx/sm80/shared_memory.cuh"

namespace kvgate::kernels {

inline constexpr int kChunkBytes = 16;

// Rows are cut into panels of at most 128 bytes and swizzled, so that neither the copies nor
// ldmatrix meet a bank conflict. With taller panels, the rows are a warp's part of a larger tile.
template <int kRows, int kRowBytes, int kPanelRows = kRows, int kWidestPanel = 128>
struct RowTile {
  static constexpr int kBytes = kPanelRows * kRowBytes;
  static constexpr int kPanelBytes = std::gcd(kRowBytes, kWidestPanel);
  static constexpr int kPanelChunks = kPanelBytes / kChunkBytes;
  static constexpr int kRowsPerCopy = kWarpSize / kPanelChunks;

  __device__ static uint32_t offset(uint32_t row, uint32_t chunk) {
    const uint32_t swizzle = row * kPanelBytes / 128 % kPanelChunks;
    return (chunk / kPanelChunks * kPanelRows + row) * kPanelBytes +
           ((chunk % kPanelChunks) ^ swizzle) * kChunkBytes;
  }

  // A lane copies one chunk of each panel, in so many rows.
  static constexpr int kLaneRows = kRows / kRowsPerCopy;
  __device__ static int lane_row(int i) { return i * kRowsPerCopy + lane_index() / kPanelChunks; }
  __device__ static uint32_t lane_chunk() { return threadIdx.x % kPanelChunks; }

  // `from` is this lane's first chunk of that row. Unless `valid`, it is not read, and becomes
  // zeros.
  __device__ static void copy_lane_row(uint32_t tile, int i, const char* from, bool valid,
                                       Eviction eviction) {
    const uint32_t to =
        tile + (offset(lane_row(0), lane_chunk()) ^ offset(i * kRowsPerCopy, 0) % kPanelBytes);
#pragma unroll
    for (int byte = 0; byte < kRowBytes; byte += kPanelBytes)
      copy_async(to + i * kRowsPerCopy * kPanelBytes + byte * kPanelRows, from + byte, valid,
                 eviction);
  }

  // Lane r says where row r is, and bit r whether it is valid.
  __device__ static void gather(uint32_t tile, const char* own_row, uint32_t valid,
                                Eviction eviction = Eviction::first) {
    valid >>= lane_row(0);
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      copy_lane_row(tile, i, pointer_of_lane(own_row, lane_row(i)) + lane_chunk() * kChunkBytes,
                    (valid & 1U << i * kRowsPerCopy) != 0, eviction);
    }
  }

  // The same for a whole tile of rows that follow one another.
  __device__ static void copy_run(uint32_t tile, const char* first_row) {
    static_assert(kRowBytes == kPanelBytes);
    const uint32_t lane = lane_index();
#pragma unroll
    for (int first = 0; first < kRows; first += kRowsPerCopy) {
      const uint32_t to = offset(first % 8 + lane / kPanelChunks, lane % kPanelChunks);
      stream_async(tile + to + first / 8 * 8 * kRowBytes,
                   first_row + lane * kChunkBytes + first * kRowBytes, true);
    }
  }

  // The same for rows that are aligned to only 4 bytes.
  __device__ static void gather_words(uint32_t tile, const char* own_row, uint32_t valid) {
    static_assert(kRowBytes <= 4 * kWarpSize);
    const int byte = 4 * lane_index();
#pragma unroll 4
    for (int row = 0; row < kRows; ++row) {
      const char* from = pointer_of_lane(own_row, row) + byte;
      const uint32_t to = tile + offset(row, byte / kChunkBytes) + byte % kChunkBytes;
      if (byte < kRowBytes) copy_word_async(to, from, (valid >> row & 1) != 0);
    }
  }

  // This lane's ldmatrix address for 16 rows by 2 chunks. The four matrices run down, then across;
  // or across, then down.
  __device__ static uint32_t down_then_across(int row, int chunk) {
    const uint32_t lane = lane_index();
    return moved(offset(lane % 16, lane / 16), row, chunk);
  }
  __device__ static uint32_t across_then_down(int row, int chunk) {
    const uint32_t lane = lane_index();
    return moved(offset(lane % 8 + lane / 16 * 8, lane / 8 % 2), row, chunk);
  }

  // offset() some multiple of 16 rows further on, in a form that folds to constants; and some
  // chunks, whose number has no bit in common with that of the origin's.
  __device__ static uint32_t moved(uint32_t origin, int row, int chunk) {
    return (origin ^ (chunk % kPanelChunks * kChunkBytes)) +
           (chunk / kPanelChunks * kPanelRows + row) * kPanelBytes;
  }
};

}  // namespace kvgate::kernels
