#include "harness/runner/attempt.hpp"

#include "harness/core/error.hpp"
#include "harness/core/stopwatch.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {

Record blank_record(const Job& job, const std::string& check, const DeviceName& device) {
  return {job.entry.c.id(), job.subject->label, check, device_type_name(device.type),
          job.entry.name};
}

bool attempt(Record& record, const std::function<Notes()>& work) {
  const Stopwatch watch;
  bool lost = false;
  try {
    auto notes = work();
    if (notes.bound_share) record.bound_share = notes.bound_share;
    record.facts.merge(notes.facts);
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
    if (!job.left_out.empty()) throw NotSupported("{}", job.left_out);
    const auto why = worker.why_unsupported({job.entry.c}).at(0);
    if (why.empty()) return Notes();
    if (job.required) throw Failure({"required", why, "required, but unsupported: " + why});
    throw NotSupported("{}", why);
  });
}

std::string command_line(const std::string& command, const std::vector<std::string>& cases,
                         const KernelUnderTest& subject, const DeviceName& device,
                         const std::vector<std::string>& more) {
  std::vector<std::string> words{"kvgate", command};
  words.insert(words.end(), cases.begin(), cases.end());
  words.insert(words.end(), {"--kernel", subject.spec.text(), "--device", device.text()});
  words.insert(words.end(), more.begin(), more.end());
  for (auto& word : words) word = shell_quote(word);
  return join(words, " ");
}

}  // namespace kvgate::harness
