// Where a kernel rounds, and the error that each such step may add. docs/oracle.md has the symbols.
#pragma once

#include "references/formats.hpp"

namespace kvgate::ref {

struct Arithmetic {
  Format output = Format::bf16;
  Format probabilities = Format::bf16;
  Format partials = Format::fp32;
  double prescale = 1;
  double split_tile = 0;    // Splits take turns by this many keys; 0 if each has one run.
  bool fp8_scores = false;  // Q.K is summed by FP8 tensor cores.
  bool rounded_q = false;   // Q times the scale is rounded to 16 bits.
  bool int8_q =
      false;  // Q is rounded to integers of 8 bits, with an FP16 scale for each 32 values.
  bool rounded_cache = false;       // As rounded_q, for an FP8 value times its scale.
  bool rounded_normaliser = false;  // The denominator sums the rounded probabilities.
  bool polynomial_exp = false;
  bool shifted_alibi = false;  // The bias is slope * j, which grows with the length.
  bool sink_in_lse = true;

  // The format of 16-bit operands.
  Format half() const { return output == Format::fp16 ? Format::fp16 : Format::bf16; }

  // e_exp
  double exp_error() const { return polynomial_exp ? 0x1p-13 : 0x1p-22; }

  // u_v: the scale is rounded, and then the product.
  double cache_error() const { return rounded_cache ? 2 * unit_roundoff(half()) : 0; }

  // u_s: the error of q.k, as a share of sum |q k|. Tensor cores truncate once in 16 products.
  double dot_error(Index dim) const {
    const double steps = static_cast<double>(dim) / 16;
    return 0x1p-21 + 0x1p-23 * steps + (fp8_scores ? 0x1p-13 * 17 * steps : 0) +
           (rounded_q ? unit_roundoff(half()) : 0) + (int8_q ? 1.0 / 254 + 0x1p-11 : 0) +
           cache_error();
  }

  // u_a: the error of an FP32 sum over this many keys.
  static double sum_error(Index keys) { return 0x1p-23 * (static_cast<double>(keys) / 16 + 16); }
};

}  // namespace kvgate::ref
