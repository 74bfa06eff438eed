#include "harness/cli/report.hpp"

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
  header.settings["--commit"] = header.commit;
  return header;
}

OutputFlags claimed(OutputFlags output) {
  claim_output("--out", output.out);
  if (std::error_code ignored;
      !output.out.empty() && !std::filesystem::is_other(output.out, ignored)) {
    claim_output("the journal of --out", output.out + ".journal");
  }
  try {
    claim_output("--junit", output.junit);
  } catch (const BadInput& error) {
    // Both were to go to one new file. A step that reads it finds the reason in place of either.
    if (!output.out.empty() && is_same_place(output.out, output.junit) &&
        !exists(Path(output.out))) {
      write_error_results(output.out, {.guard = "none"}, error.what());
    }
    throw;
  }
  return output;
}

std::function<bool(const Record&)> is_planned(const Plan& plan, bool resume) {
  std::unordered_set<std::string> keys;
  for (std::size_t i = 0; resume && i < plan.jobs.size(); ++i) {
    for (const auto& check : plan.jobs[i].entry.checks)
      keys.insert(blank_record(plan.jobs[i], check, {}).key());
  }
  return [keys = std::move(keys)](const Record& record) { return keys.contains(record.key()); };
}

}  // namespace

Report::Report(const OutputFlags& output, RunHeader header, const Plan& plan)
    : output_(claimed(output)),
      header_(with_commit(std::move(header), output.commit)),
      obligations_(plan.obligations),
      journal_(output.out, header_, output.resume, is_planned(plan, output.resume)) {
  replace_outputs(output, header_,
                  "the run has not ended; if it was killed, --resume goes on with it");
  std::unordered_set<std::string> finished;
  journal_.for_each([&](const std::vector<Record>& records) {
    tally_.add(records);
    obligations_.note(records);
    for (const auto& record : records) finished.insert(record.key());
  });
  for (auto job : plan.jobs) {
    std::erase_if(job.entry.checks, [&](const std::string& check) {
      return !finished.empty() && finished.contains(blank_record(job, check, {}).key());
    });
    if (!job.entry.checks.empty()) remaining_.push_back(std::move(job));
  }
  if (output_.resume)
    fmt::print("resuming: {} of {} cases are left\n", remaining_.size(), plan.jobs.size());
  progress_.emplace(std::ssize(remaining_));
}

void Report::add(const std::vector<Record>& records) {
  journal_.append(records);
  obligations_.note(records);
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
  } catch (const std::exception& error) {
    publish({false, watch_.seconds(), {}, error.what()});
    throw;
  }
  tally_.set_unchecked(obligations_.unmet());
  const bool written = publish({true, watch_.seconds(), readings, "", steps_});
  return written || tally_.exit_status() == exit_finding ? tally_.exit_status() : exit_not_run;
}

bool Report::publish(const Journal::Ending& ending) {
  progress_->clear();
  std::vector<std::string> errors;
  const auto write = [&](const std::function<void()>& file) {
    try {
      file();
    } catch (const std::runtime_error& error) {
      errors.emplace_back(error.what());
    }
  };
  write([&] { journal_.publish(tally_, ending); });
  if (!output_.junit.empty())
    write([&] { write_junit(output_.junit, journal_, tally_, ending.seconds, ending.error); });
  print_summary(tally_, header_, ending.seconds, ending.complete);
  for (const auto& error : errors) fmt::print(stderr, "kvgate: {}\n", printable(error));
  return errors.empty();
}

void start_run(const std::string& command, const OutputFlags& output, const Selection& selection,
               const std::function<void()>& start) {
  const auto fail = [&](const std::exception& error) {
    if (output.dry_run) return;
    // The suites have not been read yet, and an output may name one.
    for (const auto& target : selection.targets) note_input(target);
    replace_outputs(claimed(output),
                    with_commit({.command = command, .guard = "none"}, output.commit),
                    error.what());
  };
  try {
    start();
  } catch (const CannotLoad& error) {
    fail(error);
    throw;
  } catch (const CannotRun& error) {
    fail(error);
    throw;
  }
}

void replace_outputs(const OutputFlags& output, const RunHeader& header, const std::string& error) {
  std::error_code ignored;
  if (std::filesystem::is_regular_file(output.out, ignored))
    write_error_results(output.out, header, error, output.resume);
  if (std::filesystem::is_regular_file(output.junit, ignored))
    write_junit_error(output.junit, error);
}

int print_jobs(Plan plan) {
  auto list = Json::array();
  for (const auto& job : plan.jobs) {
    list.push_back({{"case", job.entry.c.id()},
                    {"operator", job.entry.c.op().name()},
                    {"name", job.entry.name},
                    {"kernel", job.subject->label},
                    {"checks", job.entry.checks}});
  }
  fmt::print("{}\n", dump(list));
  plan.obligations.assume_passes(plan.jobs);
  const auto unmet = plan.obligations.unmet();
  for (const auto& sentence : unmet)
    fmt::print(stderr, "kvgate: would not be checked: {}\n", printable(sentence));
  return unmet.empty() ? exit_passed : exit_not_run;
}

}  // namespace kvgate::harness
