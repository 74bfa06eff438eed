// The cases of a run, from what the user asked for.
#pragma once

#include <string>
#include <vector>

#include <unordered_set>
#include "harness/results/run_header.hpp"
#include "harness/suites/inputs/model/steps.hpp"
#include "harness/suites/suite.hpp"

namespace kvgate::harness {

struct Selection {
  std::vector<std::string> targets = {};  // Suites and case ids.
  std::vector<std::string> filters = {};  // Any of them must match the id or the name.
  std::vector<std::string> checks = {};   // In place of those that the suites give.
  Shard shard = {};
  Index seed = 0;  // Added to every case's.
  Index draw = 0;  // Seeds a suite's moving cases.
  Workload workload = {};
  std::vector<std::string> required = {};  // A case that matches fails if it is unsupported.
  std::vector<DecodeStep> steps =
      {};  // Their calls join the cases. With no target, each must pass.
};

struct Selected {
  std::vector<RunHeader::SuiteUsed> suites;
  std::vector<SuiteEntry> entries;  // Of every shard, each with the checks that it is to get.
  std::map<std::string, std::unordered_set<std::string>> ids = {};  // Of the entries, by target.
  Inapplicable inapplicable = {};
  bool covers_kernel = false;
};

// The name of the entry of a case whose id was a target.
inline const std::string named_by_id;

Case reseeded(const Case& c, Index seed);

// Reads "I/N". Throws BadInput.
Shard parse_shard(const std::string& text);

// Throws BadInput, also if a case that is named by its id would not fit in memory.
Selected select(const Selection& selection, SuiteContext context);

// From 1 to `count`.
Index shard_of(const SuiteEntry& entry, Index count);

// Throws BadInput if one of the selection's globs matches none of these.
void require_matches(const Selection& selection, const std::vector<SuiteEntry>& entries);

// Whether one of the patterns matches the case's id, its operator or the entry's name.
bool matches_any(const std::vector<std::string>& patterns, const SuiteEntry& entry);

}  // namespace kvgate::harness
