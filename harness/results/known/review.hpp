// What a finished run says of a list of known failures.
#pragma once

#include "harness/results/journal.hpp"
#include "harness/results/known/known_failures.hpp"

namespace kvgate::harness {

struct UnexpectedPass {
  std::size_t entry;
  std::size_t passed;
  Index failed;
  std::string example;  // The id of a case that passed.
};

// For each entry whose cases all passed, or that names by its id a case that passed.
std::vector<UnexpectedPass> unexpected_passes(const std::vector<KnownFailure>& entries,
                                              const Journal& journal);

// An entry for each cause of failure, with the ids of the cases that failed for it.
std::vector<KnownFailure> adopt_findings(const Journal& journal);

}  // namespace kvgate::harness
