// Rows of a vocabulary's size: their axes, their strides, and their values.
#pragma once

#include <span>

#include "harness/cases/operator.hpp"
#include "harness/tensors/random.hpp"

namespace kvgate::harness {

Axis vocabulary_axis();
Axis row_views_axis();

// An FP32 tensor whose last axis is the vocabulary, after `outer`.
void add_score_rows(Problem& problem, const Case& c, const std::string& name, Role role,
                    Shape outer);

// Logits of the pattern normal, ties, flat, equal, peaked or masked. At least one is finite.
std::vector<double> draw_logits(const std::string& pattern, const RandomStream& row, Index size);
// In the same order, and with the same ties. As after an FP32 softmax, their sum is only near 1.
std::vector<double> as_probabilities(std::span<const double> logits, const RandomStream& row);

inline void write_scores(std::span<const double> scores, float* to) {
  for (const double score : scores) *to++ = static_cast<float>(score);
}

}  // namespace kvgate::harness
