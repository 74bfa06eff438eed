// What the references of recurrent states share: their arithmetic, and the form of their answer.
#pragma once

#include <vector>

#include "references/formats.hpp"

namespace kvgate::ref {

struct StateArithmetic {
  Format output = Format::bf16;
  Format state = Format::fp32;
  bool drafts = false;            // The step is speculative, so it must be possible to go back.
  bool rounded_carry = false;     // The state is rounded to its format after each token.
  bool rounded_products = false;  // Those of a convolution, to the output's format.
};

struct Expected {
  explicit Expected(Index size = 0) : values(size), bounds(size) {}

  std::vector<double> values;
  std::vector<double> bounds;
};

// One head of one request, through the tokens of a call.
struct Trajectory {
  std::vector<Expected> outs;    // One for each token.
  std::vector<Expected> states;  // Row after row; one for each slot that is written.
};

}  // namespace kvgate::ref
