// Failures that a team has accepted for now. docs/checks.md gives the file's format.
#pragma once

#include <mutex>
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
  std::string reason = {};
  std::string link = {};

  // Whether it is about this kernel, device, case and check, whatever the verdict.
  bool covers(const Record& record) const;
  bool explains(const Record& record) const;
  std::string why() const { return link.empty() ? reason : reason + " (" + link + ")"; }
};

// These throw BadInput.
std::vector<KnownFailure> read_known_failures(const Path& path);
void write_known_failures(const Path& path, const std::vector<KnownFailure>& entries);

// The entries during a run, which its threads share.
class KnownFailures {
 public:
  explicit KnownFailures(std::vector<KnownFailure> entries) : entries_(std::move(entries)) {}

  const std::vector<KnownFailure>& entries() const { return entries_; }
  bool cover(const Record& record) const;

  // Each makes the record a known failure if it applies, and says whether it did.
  // An entry explains the record's finding; `faulted` says that it cost a worker.
  bool excuse(Record& record, bool faulted);
  // An entry that has already made this kernel fault covers the record, which has not run.
  bool spare(Record& record);

 private:
  std::vector<KnownFailure> entries_;
  std::mutex mutex_;
  std::set<std::pair<const KnownFailure*, std::string>> faulted_;  // With the kernel.
};

}  // namespace kvgate::harness
