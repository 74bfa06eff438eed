#include "harness/runner/attempt.hpp"

#include <cstdlib>
#include "harness/cases/operator.hpp"
#include "harness/core/error.hpp"
#include "harness/core/stopwatch.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {

Record blank_record(const Job& job, const std::string& check, const DeviceName& device) {
  Record record{job.entry.c.id(), job.subject->label, check, device_type_name(device.type),
                job.entry.name};
  record.bound = bound_names.at(static_cast<std::size_t>(job.entry.c.op().description().bound));
  return record;
}

bool attempt(Record& record, const std::function<Notes()>& work) {
  const Stopwatch watch;
  bool lost = false;
  try {
    auto notes = work();
    if (notes.bound_share) record.bound_share = notes.bound_share;
    record.facts.merge(notes.facts);
    record.declaration.merge(notes.declaration);
  } catch (const Failure& failure) {
    lost = dynamic_cast<const WorkerLost*>(&failure) != nullptr;
    record.verdict = Verdict::fail;
    record.finding = failure.finding;
    if (const auto share = record.finding->details.extract("bound_share")) {
      const auto* number = std::get_if<double>(&share.mapped());
      if (number != nullptr && *number > 0) record.bound_share = *number;
    }
  } catch (const NotSupported& error) {
    record.verdict = Verdict::unsupported;
    record.reason = error.what();
  } catch (const CannotRun& error) {
    record.verdict = Verdict::not_run;
    record.reason = error.what();
  }
  record.seconds += watch.seconds();
  return lost;
}

bool attempt_support(Record& record, const Job& job, Worker& worker) {
  return attempt(record, [&] {
    const auto why =
        job.declined.empty() ? worker.why_unsupported({job.entry.c}).at(0) : job.declined;
    if (why.empty()) return Notes();
    if (job.required) throw Failure({"required", why, "required, but unsupported: " + why});
    throw NotSupported("{}", why);
  });
}

std::string command_line(const std::string& command, const std::vector<std::string>& cases,
                         const KernelUnderTest& subject, const WorkerOptions& worker,
                         const std::vector<std::string>& more) {
  std::vector<std::string> words{"kvgate", command};
  words.insert(words.end(), cases.begin(), cases.end());
  words.insert(words.end(), {"--kernel", subject.spec.text(), "--device", worker.device.text()});
  for (const auto& file : subject.spec.operators) words.insert(words.end(), {"--operator", file});
  if (const double limit = worker.limits.kernel_seconds; limit != TimeLimits().kernel_seconds) {
    words.insert(words.end(), {"--timeout", fmt::format("{}", limit)});
  }
  words.insert(words.end(), more.begin(), more.end());
  for (auto& word : words) word = shell_quote(word);
  if (const char* guard = std::getenv(guard_torch_variable)) {
    words.insert(words.begin(), fmt::format("{}={}", guard_torch_variable, shell_quote(guard)));
  }
  return join(words, " ");
}

}  // namespace kvgate::harness
