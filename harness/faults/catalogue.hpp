// The planted faults of the `faults` library, with what expected.json says a suite should find.
#pragma once

#include <string>
#include <vector>

namespace kvgate::harness {

struct PlantedFault {
  std::string id;      // "I2a" is a part of the incident I2; "B05" is an entry.
  std::string kernel;  // As --kernel takes it.
  std::string op;
  std::vector<std::string> kinds = {};  // Of the findings that describe it rightly.
  std::string unseen = {};              // Why it may go unseen, if that is to be expected.

  bool is_incident() const { return id.starts_with('I'); }
};

// Throws BadInput.
std::vector<PlantedFault> read_planted_faults();

}  // namespace kvgate::harness
