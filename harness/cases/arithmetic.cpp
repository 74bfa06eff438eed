#include "harness/cases/arithmetic.hpp"

#include <limits>
#include <map>
#include <numbers>

namespace kvgate::harness {

ref::Arithmetic arithmetic_of(const Declaration& declaration, Format output, Format cache) {
  const std::map<std::string, Format> formats{{"output", output},
                                              {"fp32", Format::fp32},
                                              {"fp16", Format::fp16},
                                              {"bf16", Format::bf16},
                                              {"e4m3", Format::e4m3}};
  return {.output = output,
          .probabilities = formats.at(declaration.text("probabilities")),
          .partials = formats.at(declaration.text("partials")),
          .prescale = static_cast<double>(declaration.integer("prescale")),
          .split_tile = static_cast<double>(declaration.integer("split_tile")),
          .fp8_scores = declaration.text("scores") == "fp8_mma",
          .rounded_q = declaration.text("q_scaling") == "rounded",
          .int8_q = declaration.text("q_scaling") == "int8",
          .rounded_cache = declaration.text("dequantise") == "rounded" && is_fp8(cache),
          .rounded_normaliser = declaration.text("normaliser") == "rounded",
          .polynomial_exp = declaration.text("exp") == "polynomial",
          .shifted_alibi = declaration.text("lse_alibi") == "shifted",
          .sink_in_lse = declaration.text("lse_sink") == "included"};
}

double lse_unit(const std::string& base) { return base == "2" ? std::numbers::ln2 : 1; }

double empty_lse(const std::string& infinity) {
  return (infinity == "+inf" ? 1 : -1) * std::numeric_limits<double>::infinity();
}

}  // namespace kvgate::harness
