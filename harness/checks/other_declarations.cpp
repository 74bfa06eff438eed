#include "harness/checks/other_declarations.hpp"

#include <algorithm>

namespace kvgate::harness {
namespace {

struct OtherDeclaration {
  std::string_view changes;
  std::string_view cost;  // Empty for a convention, which costs no accuracy.
};

// The cheapest first.
constexpr auto other_declarations = std::to_array<OtherDeclaration>({
    {"lse_base=2", ""},
    {"lse_base=e", ""},
    {"lse_empty=+inf", ""},
    {"lse_empty=-inf", ""},
    {"lse_sink=excluded", ""},
    {"lse_base=2,lse_empty=+inf", ""},
    {"lse_base=e,lse_empty=+inf", ""},
    {"arithmetic=tensor_core", "a rounding to 16 bits of each probability or step"},
    {"normaliser=rounded", "a denominator that sums rounded probabilities"},
    {"partials=output", "a second rounding of the output"},
    {"dequantise=rounded", "a rounding to 16 bits of each key and value"},
    {"q_scaling=rounded", "a 16-bit rounding's error in each score, which grows with the scores"},
    {"partials=output,normaliser=rounded,q_scaling=rounded,dequantise=rounded",
     "a rounding to 16 bits at every step but the sums"},
    {"arithmetic=fp8_tensor_core", "probabilities of 3 bits, and scores summed in 13"},
});

}  // namespace

void name_other_declaration(Trial& trial, Finding& finding) {
  const Problem& problem = trial.prepared().problem;
  const Declaration& declared = trial.prepared().conventions.declaration;
  const auto& keys = trial.c().op().description().keys;
  const bool of_lse = finding.kind == "wrong_lse";
  if (!of_lse && finding.kind != "wrong_value") return;
  for (const auto& [changes, cost] : other_declarations) {
    const auto applies = [&](const auto& change) {
      return std::ranges::count(keys, change.first) > 0;
    };
    if (!std::ranges::all_of(parse_pairs(changes), applies) || (cost.empty() && !of_lse)) continue;
    // Only FP8 operands explain FP8 arithmetic.
    if (changes.ends_with("fp8_tensor_core") && !problem.work.fp8_products) continue;
    const Declaration other = declared.with(changes);
    if (other == declared) continue;
    const auto expectation = trial.c().op().expect(problem, other, Trial::max_reference_flops);
    if (expectation->judge(problem, trial.baseline()).finding) continue;
    finding.details["passes_with"] = std::string(changes);
    finding.message += fmt::format("; this case passes if the kernel declares {}", changes);
    if (cost.empty()) return;
    finding.details["gives_up"] = std::string(cost);
    finding.message += fmt::format(", which allows {}", cost);
    return;
  }
}

}  // namespace kvgate::harness
