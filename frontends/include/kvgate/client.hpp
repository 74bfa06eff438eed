// Runs the kvgate command for a test or benchmark program. gtest.hpp and benchmark.hpp build on it.
#pragma once

#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include "kvgate/kernel.hpp"
#include "kvgate/worker.h"

namespace kvgate {

// Call it first in main. kvgate starts this program again to run the kernels that it holds, so that
// a crash costs one case; in such a process this does not return.
inline void serve_if_worker() {
  if (kvgate_is_worker() != 0) std::exit(kvgate_serve(kvgate_kernels(), nullptr));
}

namespace client {

enum class Command { check, bench };

struct Request {
  std::string suite;
  std::string kernel = {};  // As --kernel. Empty for this program's, or kvgate's if it has none.
  std::string device = {};
  std::vector<std::string> flags = {};  // More arguments for the command.
};

struct Case {
  std::string id;
  std::string op;
  std::string name;  // Of its row or group in the suite.
};

struct Timing {
  double median_us;
  double floor_us;
  double bytes;
  double flops;
};

struct Record {
  std::string case_id;
  std::string verdict;
  std::string message;  // The finding and the command that reproduces it, or else the reason.
  std::optional<Timing> timing = {};
};

// Takes --kvgate_suite=, --kvgate_kernel=, --kvgate_device= and --kvgate_flag= out of the
// arguments.
KVGATE_EXPORT Request parse_flags(int* argc, char** argv, Request defaults);

// These throw std::runtime_error if the command gives no answer; it has then said why.
KVGATE_EXPORT std::vector<Case> list_cases(Command command, const Request& request);
// With no ids, every case of the suite.
KVGATE_EXPORT std::vector<Record> run_cases(Command command, const Request& request,
                                            const std::vector<std::string>& ids);

KVGATE_EXPORT std::string this_program();

KVGATE_LOCAL inline Request with_own_kernels(Request request) {
  if (request.kernel.empty() && kvgate_kernels()->kernel_count > 0) request.kernel = this_program();
  return request;
}

}  // namespace client
}  // namespace kvgate
