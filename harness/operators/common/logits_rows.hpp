// Lays out a tensor of logits: one row per query token, each with a length of its own.
#pragma once

#include "harness/tensors/problem.hpp"

namespace kvgate::harness {

struct LogitsRows {
  Role role;
  kvgate_dtype dtype;
  Index rows;
  Index columns;
  Index overhang = 0;   // Elements past a row's end that belong to it.
  Index alignment = 1;  // Rows are a multiple of this many elements apart.
  bool gapped = false;
  bool huge = false;  // If there are gaps and few rows, the rows reach past 2^32 bytes.
};

void lay_out_logits(Problem& problem, const LogitsRows& rows);

}  // namespace kvgate::harness
