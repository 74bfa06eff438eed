// The `placement` and `gpus` axes: how a case is laid over logical devices.
#pragma once

#include <string>

#include "harness/cases/axis.hpp"
#include "harness/cases/case.hpp"

namespace kvgate::harness {

struct Placement {
  enum class Kind { single, remote, heads, requests, context, interleaved, layers, pipeline };

  explicit Placement(const Case& c);

  // Whether the devices share one problem, rather than each having all of it.
  bool splits() const { return kind >= Kind::heads && kind <= Kind::interleaved; }
  // Whether results are rounded on each device before they are merged.
  bool merges() const { return kind == Kind::context || kind == Kind::interleaved; }

  Kind kind = Kind::single;
  int devices = 1;
};

Axis placement_axis();
Axis gpus_axis();

// Why the case's other values do not go with its placement, or nothing.
std::string why_misplaced(const Case& c);

}  // namespace kvgate::harness
