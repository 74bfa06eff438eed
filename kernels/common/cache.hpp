// A paged cache as plain values, to be passed to a device. read_cache.hpp fills them.
#pragma once

#include "common/portable.hpp"
#include "kvgate/kernel.h"

namespace kvgate::kernels {

// One factor for the tensor (stride 0), one per KV head (stride 1), or none.
struct Scale {
  const float* data = nullptr;
  int stride = 0;

  KVGATE_PORTABLE float of(int kv_head) const {
    return data != nullptr ? data[kv_head * stride] : 1.0f;
  }
};

// Integers of 4 bits are stored plus 8: the first half of a group in the low nibbles of its bytes,
// and the second half in the high ones. E2M1 values are neighbours, the even one low.
enum class Coding : uint8_t { floats, int8, e2m1, low_nibbles, high_nibbles };

KVGATE_PORTABLE bool is_4_bit(Coding coding) { return coding >= Coding::e2m1; }

struct RowStrides {
  int64_t page_stride = 0;
  int64_t token_stride = 0;
  int64_t head_stride = 0;

  KVGATE_PORTABLE int64_t offset(int page, int token, int kv_head) const {
    return page * page_stride + token * token_stride + kv_head * head_stride;
  }
};

// Where a row of bytes has its groups of values, their scales, and the BF16 values that follow.
struct Packing {
  Coding coding = Coding::floats;
  kvgate_dtype values = KVGATE_E4M3;  // If they are floats.
  kvgate_dtype scales = KVGATE_F32;   // KVGATE_U8 stands for UE8M0.
  int group = 0;                      // Values per scale; 0 if the rows are plain.
  int first_group = 0;
  int group_stride = 0;
  int scale_stride = 0;
  int rope = 0;
  int rope_offset = 0;
  int64_t first_scale = 0;  // From the cache's data.
  RowStrides scale_rows;
};

// K or V. MLA's are the same memory. Strides are in elements, and packed formats are KVGATE_U8.
struct Cache {
  const void* data = nullptr;
  kvgate_dtype dtype = KVGATE_BF16;
  int64_t page_stride = 0;
  int64_t token_stride = 0;
  int64_t head_stride = 0;
  Scale scale;
  // Of the tuned kernels, only those of mma for 584-byte tokens need the second of these.
  int dim = 0;  // The values of a row.
  Packing packing;

  KVGATE_PORTABLE RowStrides rows() const { return {page_stride, token_stride, head_stride}; }
  KVGATE_PORTABLE int64_t offset(int page, int token, int kv_head) const {
    return rows().offset(page, token, kv_head);
  }
};

// The scale that a writer gives a group: max(max(amax, least_amax) / top, least_scale).
struct ScaleRule {
  float top = 448;  // If it is negative, the first value of the largest magnitude becomes this.
  float least_amax = 1e-4f;
  float least_scale = 0;
};

struct Slot {
  int page;
  int token;
};

}  // namespace kvgate::kernels
