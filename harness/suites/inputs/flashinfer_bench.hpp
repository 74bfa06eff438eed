// flashinfer-bench's kernel definitions (JSON) and workloads (JSON lines) as cases.
#pragma once

#include <vector>

#include "harness/core/field.hpp"
#include "harness/suites/inputs/workload.hpp"
#include "harness/suites/suite.hpp"

namespace kvgate::harness {

bool is_definition(const Field& document);

// The operators that do a definition's work, with the axes that it fixes. Throws BadInput.
std::vector<Layer> definition_layers(const Field& definition);

// A case for each workload and operator. Throws BadInput with the line.
Suite read_workloads(const Path& path);

}  // namespace kvgate::harness
