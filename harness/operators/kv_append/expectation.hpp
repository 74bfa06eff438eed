// The judgement of an append: the new tokens are stored exactly, and nothing else has changed.
#pragma once

#include <functional>
#include <memory>

#include "harness/cases/operator.hpp"

namespace kvgate::harness {

// What goes into a cache for one head of a token. Only a plain format's may have bounds, within
// which a kernel may have computed it.
using NewRow =
    std::function<Answer(const Problem&, const std::string& cache, Index token, Index head)>;

// Throws BadInput if a slot is outside the pool or listed twice.
std::unique_ptr<Expectation> expect_append(const Problem& problem, NewRow new_row);

}  // namespace kvgate::harness
