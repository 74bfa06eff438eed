// The bytes between the rows of an output, which a kernel must leave alone.
#pragma once

#include <optional>
#include <string>

#include "harness/tensors/problem.hpp"

namespace kvgate::harness {

// The offset of the first live byte in this range that differs.
std::optional<Index> first_change(const Buffer& before, const Buffer& after, ByteRange range);

// The first changed byte between two rows of a tensor that has a buffer of its own, and whose rows
// lie in the order of their indices. A row includes its overhang.
std::optional<Finding> find_write_in_gaps(const Problem& before, const Problem& after,
                                          const std::string& tensor);

}  // namespace kvgate::harness
