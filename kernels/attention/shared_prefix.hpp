// A batch whose requests begin with the same pages takes two passes. One has all its queries and
// those pages, and the other each request's own keys. Both leave partial results, for one merge.
#pragma once

#include "attention/params.hpp"

namespace kvgate::kernels::attention {

struct TwoPasses {
  Params prefix;
  Params own;
  int* shared_keys;  // Which plan finds.
  std::size_t workspace_bytes;
};

// Whether the caller asks for them, and every query would treat the prefix alike.
bool takes_two_passes(const AttentionArgs& args);

// The arguments of the prefix's pass: every token of the batch as one of the first request's.
AttentionArgs as_one_request(AttentionArgs args);

// With a null workspace, only sizes are set.
TwoPasses make_passes(const AttentionArgs& args,
                      const std::function<Tuning(const AttentionArgs&, Pass)>& tune,
                      void* workspace);

}  // namespace kvgate::kernels::attention
