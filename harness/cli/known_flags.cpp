#include "harness/cli/known_flags.hpp"

#include "harness/core/fingerprint.hpp"
#include "harness/results/known/review.hpp"

namespace kvgate::harness {

void KnownFlags::add_to(Flags& flags) {
  flags.push_back(
      {"--known-failures", "FILE", "Failures that it lists do not fail the run", &read_path_});
  flags.push_back({"--write-known-failures", "FILE",
                   "Add this run's findings to that file, and pass", &write_path_});
}

void KnownFlags::load(RunnerOptions& options) {
  std::error_code ignored;
  if (!read_path_.empty()) entries_ = read_known_failures(read_path_);
  // The reasons and links that people have written there must survive.
  if (std::filesystem::exists(write_path_, ignored)) {
    if (read_path_.empty()) {
      entries_ = read_known_failures(write_path_);
    } else if (!std::filesystem::equivalent(read_path_, write_path_, ignored)) {
      throw BadInput("--write-known-failures: {} exists, and is not the file of --known-failures",
                     write_path_);
    }
  }
  claim_output("--write-known-failures", write_path_, true);
  // Verdicts rest on them as they do on the kernel.
  for (const auto& path : {read_path_, write_path_}) {
    if (!path.empty()) note_source(std::filesystem::absolute(path));
  }
  options.known = entries_;
  options.adopting = !write_path_.empty();
}

int KnownFlags::conclude(const Report& report, int status) const {
  for (const auto& pass : unexpected_passes(entries_, report.journal())) {
    fmt::print(
        "UNEXPECTED PASS  known_failures[{}]: {}\n      {} of its cases passed, such as {}; {} "
        "failed\n",
        pass.entry, printable(entries_[pass.entry].why()), pass.passed, pass.example, pass.failed);
  }
  if (write_path_.empty()) return status;
  const auto adopted = adopt_findings(report.journal());
  if (!adopted.empty() || !std::filesystem::exists(write_path_))
    add_known_failures(write_path_, adopted);
  fmt::print("{} findings added to {}\n", adopted.size(), printable(write_path_));
  if (status != exit_finding) return status;
  if (!report.tally().unchecked().empty()) return exit_not_run;
  if (report.tally().count(Verdict::not_run) == 0) return exit_passed;
  fmt::print("some cases did not run, and may fail too: run again, or raise --max-faults\n");
  return exit_not_run;
}

}  // namespace kvgate::harness
