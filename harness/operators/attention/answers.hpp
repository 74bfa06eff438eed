// Runs the attention reference over a problem's rows, or over a sample of them.
#pragma once

#include <vector>

#include "harness/operators/attention/inputs.hpp"

namespace kvgate::harness {

// By row number. A row that is not in the sample has an empty `out`.
std::vector<ref::AttentionRow> attention_answers(const AttentionInputs& inputs,
                                                 const ref::Arithmetic& arithmetic,
                                                 double max_flops);

}  // namespace kvgate::harness
