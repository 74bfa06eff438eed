#include "harness/cli/report.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <unordered_set>

#include "harness/cases/operator.hpp"
#include "harness/core/json.hpp"
#include "harness/results/junit.hpp"

namespace kvgate::harness {
namespace {

RunHeader with_commit(RunHeader header, const std::string& given) {
  header.commit = given;
  for (const char* name : {"GITHUB_SHA", "CI_COMMIT_SHA", "BUILDKITE_COMMIT", "GIT_COMMIT"}) {
    const char* value = std::getenv(name);
    if (header.commit.empty() && value != nullptr) header.commit = value;
  }
  return header;
}

// A long run must not end in a file that cannot be written.
OutputFlags checked(const OutputFlags& output) {
  if (output.junit.empty()) return output;
  std::error_code ignored;
  auto place = std::filesystem::absolute(output.junit);
  if (is_directory(place, ignored)) throw BadInput("--junit: {} is a folder", output.junit);
  if (output.junit == output.out) throw BadInput("--out and --junit name the same file");
  bool is_parent = false;
  for (; !exists(place, ignored); is_parent = true) place = place.parent_path();
  if (access(place.c_str(), W_OK) != 0 || (is_parent && !is_directory(place, ignored))) {
    throw BadInput("--junit: cannot write {}", output.junit);
  }
  return output;
}

}  // namespace

Report::Report(const OutputFlags& output, RunHeader header)
    : output_(checked(output)),
      kernels_(header.kernels),
      journal_(output.out, with_commit(std::move(header), output.commit), output.resume) {}

std::vector<Job> Report::remaining(const Plan& plan) {
  std::unordered_set<std::string> finished;
  journal_.for_each([&](const std::vector<Record>& records) {
    tally_.add(records);
    for (const auto& record : records) finished.insert(record.key());
  });
  std::vector<Job> jobs;
  for (auto job : plan.jobs) {
    std::erase_if(job.entry.checks, [&](const std::string& check) {
      return finished.contains(blank_record(job, check, {}).key());
    });
    if (!job.entry.checks.empty()) jobs.push_back(std::move(job));
  }
  if (output_.resume) {
    fmt::print("resuming: {} of {} cases are left\n", jobs.size(), plan.jobs.size());
  }
  progress_.emplace(std::ssize(jobs));
  return jobs;
}

void Report::add(const std::vector<Record>& records) {
  journal_.append(records);
  for (const auto& fresh : tally_.add(records)) {
    progress_->clear();
    fmt::print(stderr, "found: {}\n", printable(fresh.finding->message));
  }
  if (std::ranges::count(records, Verdict::fail, &Record::verdict) > 0) ++failed_cases_;
  progress_->advance(failed_cases_);
}

int Report::conclude(const std::function<Facts()>& work) {
  Facts readings;
  try {
    readings = work();
  } catch (const std::exception&) {
    // A run that ends before its first record leaves an earlier results file as it is.
    if (!tally_.coverage().empty()) {
      publish(false, {});
    } else {
      journal_.discard();
    }
    throw;
  }
  publish(true, readings);
  return tally_.exit_status();
}

void Report::publish(bool complete, const Facts& readings) {
  progress_->clear();
  const double seconds = watch_.seconds();
  journal_.publish(tally_, {complete, seconds, readings});
  if (!output_.junit.empty()) write_junit(output_.junit, journal_, tally_, seconds);
  print_summary(tally_, kernels_, seconds, complete);
}

int print_jobs(const std::vector<Job>& jobs) {
  auto list = Json::array();
  for (const auto& job : jobs) {
    list.push_back({{"case", job.entry.c.id()},
                    {"operator", job.entry.c.op().name()},
                    {"name", job.entry.name},
                    {"kernel", job.subject->label},
                    {"checks", job.entry.checks}});
  }
  fmt::print("{}\n", dump(list));
  return exit_passed;
}

}  // namespace kvgate::harness
