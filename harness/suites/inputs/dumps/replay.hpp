// Cases whose inputs come from a safetensors file. docs/inputs.md gives the format.
#pragma once

#include "harness/cases/case.hpp"
#include "harness/core/files.hpp"

namespace kvgate::harness {

// Throws BadInput if the file is malformed, or its tensors break the operator's contract.
Case replay_case(const Path& path);

// Writes the inputs of any case, so that their replay is the same call.
void export_case(const Case& c, const Path& path);

}  // namespace kvgate::harness
