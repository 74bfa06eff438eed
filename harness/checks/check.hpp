// One way of running a kernel on a case and judging it.
#pragma once

#include <string>
#include <vector>

#include "harness/cases/case.hpp"
#include "harness/core/registry.hpp"

namespace kvgate::harness {

class Trial;

class Check {
 public:
  static constexpr const char* kind = "check";

  struct Traits {
    std::string name;
    std::string help;
    int rank = 100;          // A case's checks run in rising order.
    bool stock = true;       // Whether a case gets it when neither its suite nor --check names any.
    bool timed = false;      // No other worker may use the device meanwhile.
    bool sanitized = false;  // Its worker runs under compute-sanitizer.
    std::string crash_hint = {};  // What a fault far from any buffer is likely to mean here.
    std::string ability = {};     // That a kernel must list, and that this check exercises.
  };

  explicit Check(Traits traits) : traits_(std::move(traits)) {}
  virtual ~Check() = default;

  const std::string& name() const { return traits_.name; }
  const Traits& traits() const { return traits_; }

  // Why it means nothing for the case, if it does not. It then leaves this in place of a record.
  virtual std::string why_not(const Case& /*c*/) const { return ""; }
  // In a worker. Throws Failure for a finding, and NotSupported if the kernel lacks an ability.
  virtual void run(Trial& trial) const = 0;

 private:
  Traits traits_;
};

using Checks = Registry<Check>;

// Those of these names, or else the stock ones, that apply to the case; in order of rank.
std::vector<std::string> checks_for(const Case& c, const std::vector<std::string>& names);

// The others of them, each with its reason.
Pairs checks_not_for(const Case& c, const std::vector<std::string>& names);

// The reason of a check that varies the case's shapes or data.
std::string why_not_varied(const Case& c);

bool any_timed(const std::vector<std::string>& names);

}  // namespace kvgate::harness
