// Rows of a cache or of q, as runs: consecutive stored values of one format and one scale.
#pragma once

#include "common/cache.hpp"
#include "common/numbers.hpp"

namespace kvgate::kernels {

struct Run {
  const uint8_t* data;
  kvgate_dtype dtype;
  int count;
  float scale = 1.0f;
  Coding coding = Coding::floats;
};

KVGATE_PORTABLE float decode_ue8m0(uint32_t code) {
  return from_bits(code == 0xff ? nan_bits : code == 0 ? 1u << 22 : code << 23);
}

KVGATE_PORTABLE float decode_e2m1(uint32_t code) {
  constexpr uint32_t halves = 0xc8643210;  // Twice each magnitude.
  const float magnitude = 0.5f * static_cast<float>(halves >> 4 * (code & 7) & 15);
  return (code & 8) != 0 ? -magnitude : magnitude;
}

// To nearest even, and saturating.
KVGATE_PORTABLE uint32_t encode_e2m1(float value) {
  const float x = fabsf(value);
  const float code = x < 2 ? rintf(2 * x) : x < 4 ? 2 + rintf(x) : 4 + rintf(fminf(x, 6) / 2);
  return static_cast<uint32_t>(code) | (to_bits(value) >> 28 & 8);
}

// Value i of a run of any coding, with the run's scale.
KVGATE_PORTABLE float value_of(const Run& run, int i) {
  switch (run.coding) {
    case Coding::int8:
      return run.scale * static_cast<float>(static_cast<int8_t>(run.data[i]));
    case Coding::e2m1:
      return run.scale * decode_e2m1(run.data[i / 2] >> 4 * (i % 2));
    case Coding::low_nibbles:
      return run.scale * static_cast<float>((run.data[i] & 15) - 8);
    case Coding::high_nibbles:
      return run.scale * static_cast<float>((run.data[i] >> 4) - 8);
    default:
      return run.scale * load(run.data, run.dtype, i);
  }
}

KVGATE_PORTABLE float load_scale(const uint8_t* at, kvgate_dtype dtype) {
  return dtype == KVGATE_U8 ? decode_ue8m0(*at) : load(at, dtype, 0);
}

KVGATE_PORTABLE const uint8_t* row_at(const Cache& cache, Slot slot, int kv_head) {
  return element(cache.data, cache.dtype, cache.offset(slot.page, slot.token, kv_head));
}

KVGATE_PORTABLE const uint8_t* scale_at(const Cache& cache, Slot slot, int kv_head, int group) {
  const Packing& packing = cache.packing;
  return static_cast<const uint8_t*>(cache.data) + packing.first_scale +
         packing.scale_rows.offset(slot.page, slot.token, kv_head) + group * packing.scale_stride;
}

// The values of a cache row from value d on, which is even, as far as their format lasts. The scale
// of the whole tensor is left out: applied to scores and outputs instead, it keeps sums of small
// integers exact.
KVGATE_PORTABLE Run cache_run(const Cache& cache, Slot slot, int kv_head, int d) {
  const uint8_t* row = row_at(cache, slot, kv_head);
  const Packing& packing = cache.packing;
  if (packing.group == 0) return {element(row, cache.dtype, d), cache.dtype, cache.dim - d};
  if (const int quantised = cache.dim - packing.rope; d >= quantised) {
    return {element(row + packing.rope_offset, KVGATE_BF16, d - quantised), KVGATE_BF16,
            cache.dim - d};
  }
  const int group = d / packing.group;
  const int i = d % packing.group;
  Run run{row + packing.first_group + group * packing.group_stride, packing.values,
          packing.group - i, load_scale(scale_at(cache, slot, kv_head, group), packing.scales),
          packing.coding};
  if (packing.coding != Coding::low_nibbles) {
    run.data += packing.coding == Coding::e2m1 ? i / 2 : i;
    return run;
  }
  const int half = packing.group / 2;
  return {run.data + i % half, run.dtype, half - i % half, run.scale,
          i < half ? Coding::low_nibbles : Coding::high_nibbles};
}

}  // namespace kvgate::kernels
