// The flags that several commands share, in groups.
#pragma once

#include "harness/cli/command.hpp"
#include "harness/runner/check_run.hpp"

namespace kvgate::harness {

// Which cases.
struct SelectionFlags {
  void add_to(Flags& flags);
  // `usual` is the suite for when none is named. Throws BadInput.
  Selection selection(const std::string& usual, bool timed = false) const;

  std::vector<std::string> targets;
  std::vector<std::string> filters;
  std::string shard = "1/1";
  Index seed = 0;
  std::optional<Index> draw;
  std::string model;
  std::optional<Index> ranks;
  std::string trace;
};

// Which kernels, on which device.
struct KernelFlags {
  void add_to(Flags& flags);
  // For running cases rather than judging them: no guard pages, and no second try of a failure.
  CheckOptions plain_run(const RunTargets& targets) const;

  TargetRequest request;
  std::optional<Index> max_faults;
};

// How many shapes a just-in-time kernel may compile for.
struct CompileFlags {
  void add_to(Flags& flags);
  std::optional<Index> limit(const Selection& selection) const;

  std::optional<Index> max_compiles;
};

// How cases are checked.
struct CheckFlags {
  void add_to(Flags& flags);
  // These throw BadInput.
  std::vector<std::string> checks() const;
  CheckOptions options(const KernelFlags& kernels) const;

  std::vector<std::string> check_lists;
  std::string guard = "pages";
  Index jobs = 0;
};

// What becomes of the records.
struct OutputFlags {
  void add_to(Flags& flags);

  std::vector<std::string> required;
  std::string out;
  std::string junit;
  std::string commit;
  bool resume = false;
  bool dry_run = false;
};

}  // namespace kvgate::harness
