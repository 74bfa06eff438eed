// Turns whatever a worker does into a record.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "harness/results/record.hpp"
#include "harness/runner/plan.hpp"

namespace kvgate::harness {

// Gets the records of one kernel on one case, from one thread at a time.
using RecordSink = std::function<void(std::vector<Record>)>;

// A pass, so far.
Record blank_record(const Job& job, const std::string& check, const DeviceName& device);

// Calls `work`, and writes its notes or its error, and its time, into the record. Says whether the
// worker was lost. BadInput and Interrupted pass through.
bool attempt(Record& record, const std::function<Notes()>& work);

// Asks whether the kernel supports the job's case; if not, the record says so.
bool attempt_support(Record& record, const Job& job, Worker& worker);

constexpr const char* guard_torch_variable = "KVGATE_GUARD_TORCH";

// "kvgate COMMAND CASES --kernel K --device D MORE", with whatever else the verdict rests on,
// quoted for a shell.
std::string command_line(const std::string& command, const std::vector<std::string>& cases,
                         const KernelUnderTest& subject, const WorkerOptions& worker,
                         const std::vector<std::string>& more = {});

}  // namespace kvgate::harness
