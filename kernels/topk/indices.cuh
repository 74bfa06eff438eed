// Writes chosen positions, or the slots that they have in their pages.
#pragma once

#include "gpu/warp.cuh"
#include "topk/params.hpp"

namespace kvgate::kernels::topk {

class Indices {
 public:
  __device__ Indices(const Params& params, int row)
      : params_(params),
        row_(row),
        entries_(worked_out(params.indices + row * params.indices_stride)),
        takes_vectors_(params.page_table == nullptr && params.k % 4 == 0 &&
                       reinterpret_cast<uintptr_t>(entries_) % sizeof(int4) == 0) {}

  __device__ bool takes_vectors() const { return takes_vectors_; }

  // Then all the row's entries are these positions, which are aligned too.
  __device__ void copy(const int* positions) const {
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x); 4 * i < params_.k; i += kWarpSize * params_.warps)
      __stwb(reinterpret_cast<int4*>(entries_) + i, reinterpret_cast<const int4*>(positions)[i]);
  }

  // By the whole block: `count` of the row's entries, after the first `before`. They are numbered
  // from 0 for `position_of`, and a position of -1 stays.
  template <class PositionOf>
  __device__ void write(int before, int count, PositionOf position_of) const {
    if (params_.page_table == nullptr) return write_batches(before, count, position_of);
    const int32_t* pages =
        params_.page_table + row_ / params_.rows_per_request * params_.table_stride;
    const Divisor& size = params_.page_size;
    write_batches(before, count, [&](int entry) {
      const int position = position_of(entry);
      if (position < 0) return position;
      return pages[size.quotient(position)] * size.value() + size.remainder(position);
    });
  }

 private:
  // Several loads are in flight together.
  template <class IndexOf>
  __device__ void write_batches(int before, int count, IndexOf index_of) const {
    constexpr int kBatch = 4;
    const int own = static_cast<int>(threadIdx.x * kBatch) - (kBatch - 1) * lane_index();
#pragma unroll 1
    for (int first = own; first < count; first += kBatch * kWarpSize * params_.warps) {
      int batch[kBatch] = {};
      int32_t* to = entries_ + (before + first);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (i * kWarpSize < count - first) batch[i] = index_of(first + i * kWarpSize);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (i * kWarpSize < count - first) __stwb(to + i * kWarpSize, batch[i]);
      }
    }
  }

  const Params& params_;
  int row_;
  int32_t* entries_;
  bool takes_vectors_;
};

}  // namespace kvgate::kernels::topk
