// For work that mostly waits for other processes.
#pragma once

#include <functional>

#include "harness/core/integers.hpp"

namespace kvgate::harness {

// Calls work(0) to work(count - 1), starting them in that order, in at most `threads` threads.
// After an exception no more are started, and it is thrown when the others have ended.
void in_threads(Index count, Index threads, const std::function<void(Index)>& work);

}  // namespace kvgate::harness
