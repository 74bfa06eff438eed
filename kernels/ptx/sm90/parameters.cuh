// A warp stands still for some 130 cycles at each 64 bytes of a kernel's parameters that no warp of
// its scheduler has read yet.
#pragma once

#include <cstdint>
#include <type_traits>

#include "split/opening.hpp"

namespace kvgate::kernels {

template <class Field>
__device__ uint32_t low_word(Field field) {
  if constexpr (std::is_pointer_v<Field>) {
    return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(field));
  } else {
    return static_cast<uint32_t>(field);
  }
}

// Takes that wait now, for these parameters and their neighbours, while the warp would wait for
// memory anyway. The prefetch is never made. It only has the fields loaded into the warp's uniform
// registers: other loads go through another cache.
template <class... Fields>
__device__ void read_early(const Opening& opening, Fields... fields) {
  asm volatile(
      "{ .reg .pred p; setp.lt.s32 p, %2, 0; @p cp.async.bulk.prefetch.L2.global [%0], %1; }" ::"l"(
          opening.pieces),
      "r"((low_word(fields) ^ ...)), "r"(opening.workers));
}

}  // namespace kvgate::kernels
