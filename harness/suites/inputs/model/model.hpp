// The decode operators and shapes of a model, from its Hugging Face config.json or its GGUF file.
#pragma once

#include "harness/core/files.hpp"
#include "harness/suites/inputs/workload.hpp"

namespace kvgate::harness {

// A longer context counts as this.
constexpr Index max_model_context = 262144;

// `path` is the file or its folder. The shapes are those of one of `ranks` tensor-parallel ranks.
// Throws BadInput with the field.
Workload read_model(const Path& path, Index ranks = 1);

}  // namespace kvgate::harness
