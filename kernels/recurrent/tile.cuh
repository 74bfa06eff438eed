// A thread's 4 rows and 8 columns of a state, in registers.
#pragma once

#include <type_traits>

#include "ptx/sm80/copy.cuh"
#include "recurrent/token.cuh"

namespace kvgate::kernels::recurrent::tuned {

// Code is float, or uint16_t for both 16-bit formats. The columns are two runs of four, which lie
// so that neighbouring lanes move neighbouring vectors.
template <class Code, bool kTransposed>
class Tile {
 public:
  __device__ Tile(const Params& params, const Place& place)
      : params_(params),
        lane_(static_cast<int>(threadIdx.x) & (params.row_lanes() - 1)),
        four_rows_(static_cast<int>(threadIdx.x) >> params.row_lanes_log2),
        row_(place.first_row + kOwnRows * four_rows_),
        head_(place.head) {
    const Pool& pool = params.step.pool;
    const int column = 4 * four_columns(0);
    Code* head = static_cast<Code*>(pool.data) + head_ * pool.head_stride;
    origin_ = advanced(reinterpret_cast<char*>(head + (kTransposed ? row_ : column)),
                       kTransposed ? column : row_, params.line_bytes);
  }

  // Waits for none of its loads, so it leaves 16-bit values as they came. It reads no padding.
  __device__ void fetch(int slot) {
    each_vector(slot, [&](int v, bool exists, const Vector* from) {
      set_bits(v, load_once(exists && !params_.step.is_padding(slot), from));
    });
  }

  // Once, between fetch() and the first token.
  __device__ void widen_fetched() {
    if constexpr (!kSingle) {
      params_.step.pool.dtype == KVGATE_F16 ? widen_from<__half>() : widen_from<__nv_bfloat16>();
    }
  }

  __device__ void advance(const Coefficients& token) {
    Four key[2];
#pragma unroll
    for (int run = 0; run < 2; ++run) {
      key[run] = token.key[four_columns(run)];
      const Four decay = token.decay[four_columns(run)];
      each_in_run(run, [&](float& s, int /*row*/, int i) { s *= decay[i]; });
    }
    Four update = token.value[four_rows_];
    const Four recalled = params_.gates.rule == Rule::ssm ? Four{} : times(key);
#pragma unroll
    for (int row = 0; row < kOwnRows; ++row)
      update[row] = token.strength * (update[row] - recalled[row]);
#pragma unroll
    for (int run = 0; run < 2; ++run)
      each_in_run(run, [&](float& s, int row, int i) { s += update[row] * key[run][i]; });
  }

  __device__ void store(int slot) {
    if constexpr (kSingle) {
      store_as<float>(slot);
    } else {
      params_.step.pool.dtype == KVGATE_F16 ? store_as<__half>(slot)
                                            : store_as<__nv_bfloat16>(slot);
    }
  }

  __device__ void write_output(const Coefficients& token, Token where) {
    Four out = times({token.query[four_columns(0)], token.query[four_columns(1)]});
    if (lane_ != 0 || row_ >= params_.rows) return;
    if (params_.gates.rule == Rule::ssm) {
      const Four value = token.value[four_rows_];
      const Four gate = token.gate[four_rows_];
#pragma unroll
      for (int row = 0; row < kOwnRows; ++row)
        out[row] = (out[row] + token.skip * value[row]) * gate[row];
    }
    store_once(true, address_in<uint2>(params_.out, where, head_, row_),
               narrow(params_.half_tokens(), out));
  }

 private:
  static constexpr bool kSingle = std::is_same_v<Code, float>;
  // A vector has one of `fours_`, or for 16-bit rows two.
  static constexpr int kFoursEach = kSingle || kTransposed ? 1 : 2;
  using Vector = std::conditional_t<!kSingle && kTransposed, uint2, uint4>;

  // Where a run starts, in fours.
  __device__ int four_columns(int run) const {
    return kFoursEach == 2 ? 2 * lane_ + run : lane_ + run * params_.row_lanes();
  }

  // Calls body(number, whether the state has it, address).
  template <class Body>
  __device__ void each_vector(int slot, const Body& body) const {
    char* const first = origin_ + params_.step.slot_offset(slot) * int64_t{sizeof(Code)};
#pragma unroll
    for (int run = 0; run < 2 / kFoursEach; ++run) {
      const int across = 4 * (four_columns(run) - four_columns(0));
      char* const start =
          run == 0 ? first
                   : advanced(first, across, kTransposed ? params_.line_bytes : sizeof(Code));
      const bool exists = row_ < params_.rows && 4 * four_columns(run) < params_.columns;
#pragma unroll
      for (int line = 0; line < 4; ++line) {
        char* const at = line == 0 ? start : advanced(start, line, params_.line_bytes);
        body(kTransposed ? 4 * run + line : 2 / kFoursEach * line + run, exists,
             reinterpret_cast<Vector*>(at));
      }
    }
  }

  // Calls body(value, row, column within the run).
  template <class Body>
  __device__ void each_in_run(int run, const Body& body) {
#pragma unroll
    for (int row = 0; row < kOwnRows; ++row) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        body(kTransposed ? fours_[4 * run + i][row] : fours_[2 * row + run][i], row, i);
    }
  }

  // Each whole row with a vector, of which this thread has `runs`.
  __device__ Four times(const Four (&runs)[2]) {
    Four sums = {};
#pragma unroll
    for (int run = 0; run < 2; ++run)
      each_in_run(run, [&](float s, int row, int i) { sums[row] += s * runs[run][i]; });
    sum_over_lanes(sums.at, params_.row_lanes());
    return sums;
  }

  // 16-bit codes wait in the first half of the four values that they will become.
  __device__ void set_bits(int v, uint2 bits) {
    fours_[v] = {__uint_as_float(bits.x), __uint_as_float(bits.y)};
  }
  __device__ void set_bits(int v, uint4 bits) {
    if constexpr (kSingle) {
      fours_[v] = {__uint_as_float(bits.x), __uint_as_float(bits.y), __uint_as_float(bits.z),
                   __uint_as_float(bits.w)};
    } else {
      set_bits(2 * v, uint2{bits.x, bits.y});
      set_bits(2 * v + 1, uint2{bits.z, bits.w});
    }
  }
  template <class Element>
  __device__ void widen_from() {
#pragma unroll
    for (Four& four : fours_)
      four = widen<Element>({__float_as_uint(four[0]), __float_as_uint(four[1])});
  }

  template <class Element>
  __device__ Vector bits_of(int v) const {
    const Four& four = fours_[v * kFoursEach];
    if constexpr (kSingle) {
      return {__float_as_uint(four[0]), __float_as_uint(four[1]), __float_as_uint(four[2]),
              __float_as_uint(four[3])};
    } else if constexpr (kTransposed) {
      return narrow<Element>(four);
    } else {
      const uint2 low = narrow<Element>(four);
      const uint2 high = narrow<Element>(fours_[2 * v + 1]);
      return {low.x, low.y, high.x, high.y};
    }
  }
  template <class Element>
  __device__ void store_as(int slot) const {
    each_vector(
        slot, [&](int v, bool exists, Vector* to) { store_once(exists, to, bits_of<Element>(v)); });
  }

  const Params& params_;
  int lane_;       // Among those that share its rows.
  int four_rows_;  // Which four of the block's rows it has,
  int row_;        // and the first of them in the state.
  int head_;
  char* origin_;                            // Of its first vector, in slot 0.
  Four fours_[kOwnRows * kOwnColumns / 4];  // Each is contiguous in the pool.
};

}  // namespace kvgate::kernels::recurrent::tuned
