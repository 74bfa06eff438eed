// Green means that what the user meant was checked. Whatever the user names and whatever a kernel
// declares needs a record that is not `unsupported`, at whichever stage the kernel declines.
#pragma once

#include <functional>
#include "harness/results/record.hpp"
#include "harness/runner/run_targets.hpp"
#include "harness/runner/selection.hpp"

namespace kvgate::harness {

struct Job;

class Obligations {
 public:
  // Of the kernels that were named, and of the checks and filters.
  void add_named(const RunTargets& targets, const Selection& selection);
  // Of the suites, the case ids and the model's layers; and of the kernel's operators and features.
  void add_selected(const KernelUnderTest& kernel, const Selection& selection,
                    const Selected& selected);

  // Leaves each to the shard that has the most cases for it. `jobs` are those of every shard.
  void share_out(const std::vector<Job>& jobs, const Shard& shard);

  // Takes the records of one kernel on one case.
  void note(const std::vector<Record>& records);
  // As if every job passed that its kernel has not declined already.
  void assume_passes(const std::vector<Job>& jobs);

  // A sentence for each that no record has met.
  std::vector<std::string> unmet() const;

 private:
  struct Obligation {
    std::string what;
    // Of a record that meets it. Any will do for one that is empty.
    std::string kernel = {};
    std::string op = {};
    std::string check = {};
    std::function<bool(const SuiteEntry&)> covers = {};

    std::string reason = {};  // Why the first such record was unsupported, or why there is none.
    bool declined = false;

    bool is_about(const std::string& label, const SuiteEntry& entry, const std::string& name) const;
  };

  void add(Obligation obligation);
  void add_layers(const KernelUnderTest& kernel, const Selection& selection,
                  const Selected& selected);
  void add_declared(const KernelUnderTest& kernel, const Selection& selection,
                    const Selected& selected);
  void note(const std::string& label, const SuiteEntry& entry, const std::string& check,
            const std::string& why_unsupported);

  std::vector<Obligation> open_;
};

}  // namespace kvgate::harness
