#include "harness/results/tally.hpp"

#include <algorithm>
#include <set>

namespace kvgate::harness {
namespace {

constexpr std::size_t max_reasons = 200;

Pairs axes_of(const std::string& id) {
  const auto slash = id.find('/');
  return slash == std::string::npos ? Pairs() : parse_pairs(id.substr(slash + 1));
}

void count_reason(std::map<std::string, Index>& reasons, const Record& record) {
  const auto reason = record.kernel + ": " + record.reason;
  const bool room = reasons.size() < max_reasons || reasons.contains(reason);
  ++reasons[room ? reason : "other reasons"];
}

}  // namespace

std::string cause_key(const Record& failure) {
  return join({failure.kernel, failure.op(), failure.finding->kind, failure.finding->cause}, "\n");
}

std::vector<Record> Tally::add(const std::vector<Record>& records) {
  if (records.empty()) return {};
  auto& coverage = coverage_[{records.front().kernel, records.front().op()}];
  std::vector<Record> fresh;
  std::set<std::string> causes;
  for (const auto& record : records) {
    ++counts_.at(static_cast<std::size_t>(record.verdict));
    checks_.emplace(record.op(), record.check);
    if (record.verdict == Verdict::pass) {
      coverage.bound_share = std::max(coverage.bound_share, record.bound_share.value_or(0));
    }
    if (const auto lax = record.facts.find("lax_bound"); lax != record.facts.end()) {
      lax_bounds_.insert(record.op() + ": " + std::get<std::string>(lax->second));
    }
    if (const auto gpus = record.facts.find("too_large_for"); gpus != record.facts.end()) {
      auto& largest = large_blocks_[record.kernel];
      largest = std::max(largest, {std::get<Index>(record.facts.at("shared_bytes")),
                                   std::get<std::string>(gpus->second)});
    }
    const bool failed = record.verdict == Verdict::fail && record.finding;
    if (failed && causes.insert(cause_key(record)).second && group(record)) fresh.push_back(record);
  }

  // A case counts under the worst of its verdicts.
  const auto first = [&](Verdict verdict) {
    const auto found = std::ranges::find(records, verdict, &Record::verdict);
    return found == records.end() ? nullptr : &*found;
  };
  ++coverage.cases;
  if (first(Verdict::fail) != nullptr) {
    ++coverage.failed;
  } else if (const auto* not_run = first(Verdict::not_run)) {
    ++coverage.not_run;
    count_reason(not_run_, *not_run);
  } else if (first(Verdict::known_failure) != nullptr) {
    ++coverage.known;
  } else if (first(Verdict::pass) != nullptr) {
    ++coverage.passed;
  } else {
    ++coverage.unsupported;
  }
  if (const auto* unsupported = first(Verdict::unsupported))
    count_reason(unsupported_, *unsupported);
  return fresh;
}

bool Tally::group(const Record& failure) {
  const auto axes = axes_of(failure.case_id);
  const auto [entry, fresh] = group_of_cause_.emplace(cause_key(failure), findings_.size());
  if (fresh) findings_.push_back({failure, 0, axes});
  auto& group = findings_[entry->second];
  ++group.cases;
  std::erase_if(group.shared,
                [&](const auto& axis) { return std::ranges::count(axes, axis) == 0; });
  if (group.example.repeats.empty() && !failure.repeats.empty()) group.example = failure;
  return fresh;
}

ExitStatus Tally::exit_status() const {
  if (count(Verdict::fail) > 0) return exit_finding;
  const bool ran = count(Verdict::pass) + count(Verdict::known_failure) > 0;
  return ran && count(Verdict::not_run) == 0 && unchecked_.empty() ? exit_passed : exit_not_run;
}

}  // namespace kvgate::harness
