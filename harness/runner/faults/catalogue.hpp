// The planted faults of the `faults` library, with what expected.json says a suite should find.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace kvgate::harness {

struct PlantedFault {
  std::string id;      // "I2a" is a part of the incident I2; "B05" is an entry.
  std::string kernel;  // As --kernel takes it.
  std::string op;
  std::vector<std::string> kinds = {};             // Of the findings that describe it rightly.
  std::map<std::string, std::string> unseen = {};  // Why it may be missed, by type of device.

  bool is_incident() const { return id.starts_with('I'); }
  // Whether only a clock can show it.
  bool is_slowdown() const;
};

// Throws BadInput.
std::vector<PlantedFault> read_planted_faults();

}  // namespace kvgate::harness
