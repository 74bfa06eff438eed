// Says where an output is wrong, as in "requests 1, 3; heads 8-15".
#pragma once

#include <set>
#include <string>
#include <vector>

#include "harness/core/integers.hpp"

namespace kvgate::harness {

class WrongPlaces {
 public:
  // The axes, each with its name and size.
  explicit WrongPlaces(std::vector<std::pair<std::string, Index>> axes)
      : axes_(std::move(axes)), wrong_(axes_.size()) {}

  // An index on each axis.
  void add(std::initializer_list<Index> place);
  // It leaves out an axis that is wrong nearly all along, or in too many places to list.
  std::string describe() const;

 private:
  std::vector<std::pair<std::string, Index>> axes_;
  std::vector<std::set<Index>> wrong_;
};

}  // namespace kvgate::harness
