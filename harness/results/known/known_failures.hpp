// Failures that a team has accepted for now. docs/checks.md gives the file's format.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "harness/core/files.hpp"
#include "harness/results/record.hpp"

namespace kvgate::harness {

// Globs, any of which may match; with none, anything matches.
class Patterns {
 public:
  void add(const std::string& pattern);
  bool match(const std::string& text) const;
  // Whether the text is one of them, letter for letter.
  bool name(const std::string& text) const { return all_.contains(text); }
  const std::set<std::string>& all() const { return all_; }

 private:
  std::set<std::string> all_;
  std::vector<std::string> wild_;
};

struct KnownFailure {
  Patterns cases = {};
  Patterns kernels = {};
  Patterns devices = {};
  Patterns checks = {};
  Patterns kinds = {};
  Patterns causes = {};
  std::string reason = {};
  std::string link = {};

  // Whether it is about this kernel, device, case and check, whatever the verdict.
  bool covers(const Record& record) const;
  bool explains(const Record& record) const;
  std::string why() const { return link.empty() ? reason : reason + " (" + link + ")"; }
};

// These throw BadInput.
std::vector<KnownFailure> read_known_failures(const Path& path);
// Adds to the end of the list, and leaves the rest of the file as it is. It makes a missing file.
void add_known_failures(const Path& path, const std::vector<KnownFailure>& entries);

// The first that explains the record's finding, or null.
const KnownFailure* explanation_of(const Record& record, const std::vector<KnownFailure>& entries);

}  // namespace kvgate::harness
