// Calls a user's reference.
#pragma once

#include "harness/operators/described/definition.hpp"
#include "kvgate/operator.h"

namespace kvgate::harness {

struct Array {
  std::string name;
  kvgate_dtype dtype;
  Shape shape;
  Answer answer;  // With no bounds for an input.
  bool written = false;
};

class Reference {
 public:
  // With null, it is the stand-in of a process that only lays cases out.
  explicit Reference(const kvgate_operator* native) : native_(native) {}

  // The arrays as that step leaves them. Throws BadInput if the reference fails.
  std::vector<Array> call(const Definition& definition, const Problem& problem,
                          std::vector<Array> arrays, kvgate_step step, bool single = false) const;

 private:
  const kvgate_operator* native_;
};

// One unit in the last place of a value of this type, or a little more; 0 for an integer.
double last_place(kvgate_dtype dtype, double value);

}  // namespace kvgate::harness
