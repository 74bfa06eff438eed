// The axes that all recurrent operators have, and the step that their values describe.
#pragma once

#include <vector>

#include "harness/cases/operator.hpp"

namespace kvgate::harness {

// Adds the shared axes, tensors, features and keys to an operator's own. `state_dims` are a slot's.
Description describe_recurrent(Description own, const std::string& state_dims);
// For a state that is no copy of the inputs.
void describe_state_formats(Description& description);

struct RecurrentStep {
  explicit RecurrentStep(const Case& c);

  Index batch() const { return std::ssize(tokens); }
  Index most_tokens() const;
  Index all_tokens() const;
  // One request in three only fills up the batch, where the case has padding.
  bool is_padded(Index request) const { return padding && request % 3 == 1; }

  std::vector<Index> tokens;  // Of each request.
  bool ragged;
  bool drafts;
  std::optional<Index> padding;
  kvgate_dtype dtype;
  kvgate_dtype state_dtype;
};

// Adds q_indptr and accepted, and the step's features.
void lay_out_step(Problem& problem, const RecurrentStep& step);
void fill_step(const Problem& problem, const RecurrentStep& step, Index seed);

}  // namespace kvgate::harness
