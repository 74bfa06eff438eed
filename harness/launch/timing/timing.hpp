// What is measured of one kernel on one case. Times are in microseconds.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "harness/core/integers.hpp"
#include "harness/core/statistics.hpp"

namespace kvgate::harness {

struct Floor {
  double read_us = 0;
  double math_us = 0;  // 0 if it was not measured.

  double us() const { return std::max(read_us, math_us); }
};

struct Timing {
  std::vector<std::vector<double>> samples = {};  // One list per worker.
  std::string timer = {};
  std::string launch = {};  // "graph" or "direct".
  double plan_us = 0;
  double bytes = 0;
  double flops = 0;
  Floor floor = {};

  double median_us() const;
};

// What a kernel asks of a input server for one case.
struct Needs {
  std::string declaration = {};  // "key=value,..."
  bool lse = true;
  Index device_bytes = 0;  // In each worker.
};

struct Supply {
  std::string handle = {};  // Of a shared copy; empty if there is none.
  Index free_bytes = 0;     // On the device, with the shared copy in it.
};

struct Ratio {
  double value;
  double low;  // With `high`, a 95% interval.
  double high;
};

// The time of `other` over that of `subject`, from samples that were taken in turn. With several
// workers, each worker counts as one observation.
Ratio time_ratio(const Timing& other, const Timing& subject);

}  // namespace kvgate::harness
