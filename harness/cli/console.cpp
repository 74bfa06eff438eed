#include "harness/cli/console.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace kvgate::harness {
namespace {

constexpr int bar_width = 30;
constexpr std::size_t reasons_shown = 5;
constexpr std::size_t unchecked_shown = 12;

void print_group(const FindingGroup& group) {
  std::vector<std::string> shared;
  shared.reserve(group.shared.size());
  for (const auto& [axis, value] : group.shared) shared.push_back(axis + "=" + value);
  print_finding(group.example);
  if (group.cases == 1) return;
  fmt::print("      {} cases fail for this cause{}\n", group.cases,
             shared.empty() ? "" : "; all have " + join(shared, ","));
}

void print_coverage(const Tally& tally) {
  std::size_t width = 6;
  for (const auto& [names, counts] : tally.coverage()) width = std::max(width, names.first.size());
  constexpr auto row = "{:<{}}  {:<22} {:>6} {:>6} {:>6} {:>6} {:>11} {:>7} {:>11}\n";
  fmt::print(row, "kernel", width, "operator", "cases", "passed", "failed", "known", "unsupported",
             "not run", "error/bound");
  for (const auto& [names, c] : tally.coverage()) {
    fmt::print(row, printable(names.first), width, names.second, c.cases, c.passed, c.failed,
               c.known, c.unsupported, c.not_run, fmt::format("{:.2f}", c.bound_share));
  }
}

// Those that applied to no case of an operator. The results have the rest too.
void print_inapplicable(const Tally& tally, const Inapplicable& inapplicable) {
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> operators;
  for (const auto& [what, cases] : inapplicable) {
    if (!tally.has_record(what[1], what[0])) operators[{what[0], what[2]}].push_back(what[1]);
  }
  for (const auto& [check, names] : operators) {
    fmt::print("no {} check of {}: {}\n", check.first,
               names.size() > 3 ? counted(std::ssize(names), "operator") : join(names, ", "),
               check.second);
  }
}

void print_reasons(const Tally& tally, Verdict verdict, const char* title) {
  std::vector<std::pair<std::string, Index>> reasons(tally.reasons(verdict).begin(),
                                                     tally.reasons(verdict).end());
  std::ranges::stable_sort(reasons, std::greater(), &std::pair<std::string, Index>::second);
  for (std::size_t i = 0; i < std::min(reasons.size(), reasons_shown); ++i) {
    fmt::print("{} ({}): {}\n", title, reasons[i].second, printable(reasons[i].first));
  }
  if (reasons.size() > reasons_shown) {
    fmt::print("{}: {} more reasons, which --out records\n", title, reasons.size() - reasons_shown);
  }
}

}  // namespace

std::string printable(std::string_view text, bool keep_lines) {
  std::string safe(text);
  for (auto& c : safe) {
    const bool control = static_cast<unsigned char>(c) < ' ' || c == '\x7f';
    if (control && (c != '\n' || !keep_lines)) c = ' ';
  }
  return safe;
}

std::string counted(Index count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

Progress::Progress(Index total) : total_(total), terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::advance(Index failed) {
  ++done_;
  const bool due = since_drawn_.seconds() >= (terminal_ ? 0.1 : 10);
  if (!due && (!terminal_ || drawn_)) return;
  since_drawn_ = {};
  const auto line =
      fmt::format("{}{} cases, {} failed, {:.0f} s", done_,
                  total_ > 0 ? fmt::format("/{}", total_) : "", failed, since_start_.seconds());
  std::fflush(stdout);
  if (!terminal_) return fmt::print(stderr, "{}\n", line);
  const auto filled = total_ > 0 ? done_ * bar_width / total_ : 0;
  fmt::print(stderr, "\r[{:<{}}] {}\x1b[K", std::string(filled, '#'), bar_width, line);
  drawn_ = true;
}

void Progress::clear() {
  if (drawn_) std::fputs("\r\x1b[K", stderr);
  drawn_ = false;
}

void print_finding(const Record& failure) {
  const auto& finding = *failure.finding;
  fmt::print("FAIL  {}\n      {} on {}{}\n", printable(finding.message), printable(failure.kernel),
             failure.case_id, failure.repeats.empty() ? "" : "   (" + failure.repeats + ")");
  if (const auto traceback = finding.details.find("traceback");
      traceback != finding.details.end()) {
    for (const auto& line : split(std::get<std::string>(traceback->second), '\n')) {
      fmt::print("      | {}\n", printable(line));
    }
  }
  if (const auto advice = finding.details.find("advice"); advice != finding.details.end()) {
    fmt::print("      {}\n", printable(std::get<std::string>(advice->second)));
  }
  fmt::print("      again:  {}\n", printable(failure.again));
}

void print_summary(const Tally& tally, const RunHeader& header, double seconds, bool complete) {
  for (const auto& group : tally.findings()) print_group(group);
  if (!tally.findings().empty()) fmt::print("\n");
  if (!tally.coverage().empty()) print_coverage(tally);
  if (complete) print_inapplicable(tally, header.inapplicable);
  print_reasons(tally, Verdict::unsupported, "unsupported");
  print_reasons(tally, Verdict::not_run, "not run");
  for (const auto& lax : tally.lax_bounds()) fmt::print("warning: {}\n", lax);
  for (const auto& [kernel, block] : tally.large_blocks()) {
    fmt::print("note: as launched here, with {} bytes of shared memory, {} cannot run on {}\n",
               block.first, printable(kernel), block.second);
  }
  const auto& unchecked = tally.unchecked();
  for (std::size_t i = 0; i < std::min(unchecked.size(), unchecked_shown); ++i)
    fmt::print("NOT CHECKED  {}\n", printable(unchecked[i]));
  if (unchecked.size() > unchecked_shown)
    fmt::print("NOT CHECKED  {} more, which --out records\n", unchecked.size() - unchecked_shown);

  Index cases = 0;
  for (const auto& [names, counts] : tally.coverage()) cases += counts.cases;
  const Index known = tally.count(Verdict::known_failure);
  const auto status = tally.exit_status();
  const char* word = !complete                ? "INTERRUPTED"
                     : status == exit_passed  ? "PASSED"
                     : status == exit_finding ? "FAILED"
                     : tally.count(Verdict::not_run) + tally.count(Verdict::pass) > 0
                         ? "INCOMPLETE"
                         : "NOTHING RAN";
  fmt::print("{}  {} in {:.1f} s; checks: {} passed, {} failed, {}{} unsupported, {} not run\n",
             word, counted(cases, "case"), seconds, tally.count(Verdict::pass),
             tally.count(Verdict::fail), known > 0 ? counted(known, "known failure") + ", " : "",
             tally.count(Verdict::unsupported), tally.count(Verdict::not_run));
}

}  // namespace kvgate::harness
