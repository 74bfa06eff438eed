#include "harness/results/known/review.hpp"

#include <algorithm>
#include <map>

namespace kvgate::harness {
namespace {

struct Outcomes {
  Index failed = 0;
  std::vector<std::string> passed = {};
  std::vector<std::string> passed_by_name = {};

  void add(const KnownFailure& entry, const std::vector<Record>& records) {
    const auto any = [&](Verdict verdict) {
      return std::ranges::any_of(records, [&](const Record& record) {
        return record.verdict == verdict && entry.covers(record);
      });
    };
    if (any(Verdict::known_failure) || any(Verdict::fail)) {
      ++failed;
    } else if (any(Verdict::pass) && !any(Verdict::not_run)) {
      const auto& id = records.front().case_id;
      passed.push_back(id);
      if (entry.cases.name(id)) passed_by_name.push_back(id);
    }
  }
};

}  // namespace

std::vector<UnexpectedPass> unexpected_passes(const std::vector<KnownFailure>& entries,
                                              const Journal& journal) {
  if (entries.empty()) return {};
  std::vector<Outcomes> outcomes(entries.size());
  journal.for_each([&](const std::vector<Record>& records) {
    for (std::size_t i = 0; i < entries.size(); ++i) outcomes[i].add(entries[i], records);
  });
  std::vector<UnexpectedPass> passes;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const auto& [failed, passed, passed_by_name] = outcomes[i];
    const auto& unexpected = failed == 0 ? passed : passed_by_name;
    if (!unexpected.empty()) passes.push_back({i, passed.size(), failed, unexpected.front()});
  }
  return passes;
}

std::vector<KnownFailure> adopt_findings(const Journal& journal) {
  std::map<std::string, KnownFailure> by_cause;
  journal.for_each([&](const std::vector<Record>& records) {
    for (const auto& record : records) {
      if (record.verdict != Verdict::fail || !record.finding) continue;
      auto& entry = by_cause[cause_key(record)];
      if (entry.reason.empty()) entry.reason = record.finding->message;
      entry.cases.add(record.case_id);
      entry.kernels.add(record.kernel);
      entry.devices.add(record.device);
      entry.checks.add(record.check);
      entry.kinds.add(record.finding->kind);
      // The cause of a wrong value is its likeliest explanation, which may vary from run to run.
      if (record.finding->details.contains("buffer")) entry.causes.add(record.finding->cause);
    }
  });
  std::vector<KnownFailure> entries;
  entries.reserve(by_cause.size());
  for (auto& [cause, entry] : by_cause) entries.push_back(std::move(entry));
  return entries;
}

}  // namespace kvgate::harness
