// Rows so far apart that offsets into them do not fit in 32 bits, as in a large batch of logits.
#pragma once

#include "harness/tensors/problem.hpp"

namespace kvgate::harness {

// Each such row takes a granule of device memory.
inline constexpr Index most_far_rows = 64;

inline bool can_lie_far(Index rows) { return rows > 1 && rows <= most_far_rows; }

// What a stride needs in addition, in elements, for the last row to pass 2^32. With under five rows
// it passes that only in bytes, so that the stride itself still fits in an int.
Index far_distance(Index rows, Index alignment);

// Of the buffer that was added last, leaves only this many elements at the start of each row.
void keep_rows(Problem& problem, Index elements);

}  // namespace kvgate::harness
