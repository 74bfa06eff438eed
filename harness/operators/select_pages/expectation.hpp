// The judgement of a choice of pages: no page that is left out surely scores above one that is in.
#pragma once

#include <memory>

#include "harness/cases/operator.hpp"

namespace kvgate::harness {

std::unique_ptr<Expectation> expect_selected_pages(const Problem& problem,
                                                   const Declaration& declaration);

}  // namespace kvgate::harness
