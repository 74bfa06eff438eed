// The data of an operator that writes new tokens into a cache.
#pragma once

#include "harness/operators/common/pool_shape.hpp"

namespace kvgate::harness {

Axis skipped_slots_axis();
Axis new_data_axis();

// The tensor has a row for each token, of 16-bit values.
void fill_new_tokens(const Case& c, const Problem& problem, const Tensor& tensor);
// The caches are poison, and the slots are those of each request's last tokens.
void fill_caches_and_slots(const Case& c, const Problem& problem, const PoolShape& pool,
                           const Paging& paging);

}  // namespace kvgate::harness
