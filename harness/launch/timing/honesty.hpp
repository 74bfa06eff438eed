// Whether the calls that were timed did their work: all of it, each time, before they ended.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "harness/launch/launch.hpp"

namespace kvgate::harness {

using OutputBytes = std::vector<std::byte>;

// The outputs as the next work in the launch's stream finds them; it waits for no other stream.
// Large ones, such as a cache, are left out.
OutputBytes peek_outputs(Device& device, const Launch& launch);

struct Completion {
  OutputBytes before;
  OutputBytes after;
};

// Calls `work` on outputs that were just loaded. Throws Failure if they change after the stream has
// finished.
Completion run_to_completion(Device& device, Launch& launch, const Task& work);

// Of a call on inputs that the kernel has never had, and of one that repeats it.
struct FreshAndRepeated {
  double fresh_us;
  double repeated_us;

  bool differ() const;
};

Finding skipped_work(const FreshAndRepeated& times);

// For a wrong answer that has the bytes of the one before it.
Finding stale_answer(const Finding& symptom);

// The trick, if any, that explains a wrong answer, given what the timed calls left in the outputs.
// `was_right` tells whether the answer suits their inputs: a kernel that always gives NaN, or
// zeros, repeats itself too.
Finding name_trick(const Finding& symptom, const Completion& call, const OutputBytes& timed,
                   const std::function<bool()>& was_right);

}  // namespace kvgate::harness
