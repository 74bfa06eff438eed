// Mends a covering array for a kernel that supports only some of its rows.
#pragma once

#include <functional>
#include <vector>

#include "harness/suites/covering.hpp"

namespace kvgate::harness {

// For each row, whether the kernel supports it. A call is slow, so each asks about many.
using RowSupport = std::function<std::vector<bool>(const std::vector<Row>&)>;

// Supported rows that have the tuples which `rows` has only in unsupported ones, and enough of them
// to make up the design's least number. `kept` says which of `rows` are supported.
std::vector<Row> repair(const Design& design, const std::vector<Row>& rows,
                        const std::vector<bool>& kept, const RowSupport& support);

}  // namespace kvgate::harness
