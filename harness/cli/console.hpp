// What a run prints: its progress, its findings and its summary.
#pragma once

#include <string>

#include "harness/core/stopwatch.hpp"
#include "harness/results/run_header.hpp"
#include "harness/results/tally.hpp"

namespace kvgate::harness {

// Other people's text, with no character that a terminal would act on.
std::string printable(std::string_view text, bool keep_lines = false);

// "1 case", "2 cases".
std::string counted(Index count, std::string_view noun);

// A bar on a terminal, and a plain line now and then anywhere else. It writes to standard error.
class Progress {
 public:
  explicit Progress(Index total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  void advance(Index failed);
  // Before anything else is printed.
  void clear();

 private:
  Index total_;
  Index done_ = 0;
  bool terminal_;
  bool drawn_ = false;
  Stopwatch since_start_;
  Stopwatch since_drawn_;
};

void print_finding(const Record& failure);
// The findings that have several cases, what was covered, and the verdict.
void print_summary(const Tally& tally, const RunHeader& header, double seconds, bool complete);

}  // namespace kvgate::harness
