// What a kernel that compiles just in time compiles for.
#pragma once

#include <string>
#include <vector>

#include "harness/cases/case.hpp"
#include "harness/cases/declaration.hpp"

namespace kvgate::harness {

// "axis=value" for each axis that the declaration names in `compiles_on`; empty if there is none.
using CompileKey = std::vector<std::string>;

// Throws BadInput if the operator lacks one of those axes.
inline CompileKey compile_key(const Declaration& declaration, const Case& c) {
  CompileKey key;
  for (const auto& axis : declaration.compiles_on()) key.push_back(axis + "=" + c.text(axis));
  return key;
}

}  // namespace kvgate::harness
