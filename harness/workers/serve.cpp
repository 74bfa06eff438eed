// A worker's loop of requests, and the thread that watches over it.
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <vector>

#include "harness/core/descendants.hpp"
#include "harness/core/fingerprint.hpp"
#include "harness/core/stopwatch.hpp"
#include "harness/devices/plugin/fatal_fault.hpp"
#include "harness/launch/host_services.hpp"
#include "harness/launch/watchdog.hpp"
#include "harness/results/serialise.hpp"
#include "harness/workers/channel.hpp"
#include "harness/workers/protocol.hpp"
#include "harness/workers/service.hpp"
#include "kvgate/worker.h"

namespace kvgate::harness {
namespace {

std::mutex mutex;  // Over the limits and sending.
TimeLimits limits;
std::vector<const kvgate_operator_library*> offered_operators;

void send(const Json& reply, bool last = false) {
  const std::scoped_lock lock(mutex);
  Channel(worker_socket).send(dump(reply));
  if (last) _exit(EXIT_FAILURE);
}

TimeLimits current_limits() {
  const std::scoped_lock lock(mutex);
  return limits;
}

constexpr double stopped_seconds = 1;

// Ends the worker, and all that it has started, if kvgate has gone or the kernel hangs.
void watch(const Descendants& descendants) {
  for (;;) {
    const Stopwatch tick;
    pollfd socket{worker_socket, POLLRDHUP, 0};
    if (poll(&socket, 1, 50) > 0) descendants.kill(), kill(0, SIGKILL);
    // As when a scheduler suspends the job.
    if (tick.seconds() > stopped_seconds) restart_clock();
    const auto now = current_limits();
    const auto overdue = overdue_clock(now);
    if (overdue == Clock::harness) continue;
    const bool compiling = overdue == Clock::compile;
    send({{"error", "hang"},
          {"compiling", compiling},
          {"seconds", compiling ? now.compile_seconds : now.kernel_seconds}},
         true);
  }
}

bool become_worker() {
  if (std::getenv(worker_variable) == nullptr) return false;
  // What the kernel starts is no worker, and a crash is a finding, not a file of gigabytes.
  unsetenv(worker_variable);
  fcntl(worker_socket, F_SETFD, FD_CLOEXEC);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(SIGTTOU, SIG_IGN);
  std::thread(watch, Descendants()).detach();
  on_fatal_fault([](const FatalFault& fault) {
    if (fault.hardware) send({{"error", "hardware_fault"}, {"message", fault.reason}}, true);
  });
  return true;
}

Json as_json(const Notes& notes) {
  Json json{{"facts", harness::as_json(notes.facts)}, {"declaration", notes.declaration}};
  if (notes.bound_share) json["bound_share"] = std::min(1e30, *notes.bound_share);
  return json;
}

Case case_of(const Json& request) { return Case::parse(request.at("case").get<std::string>()); }

Conventions conventions_of(const Json& request) {
  const Needs needs = request.at("needs");
  return {Declaration().with(needs.declaration), needs.lse};
}

Json answer_of_timing(Service& service, const Json& request) {
  const std::string ask = request.at("ask");
  if (ask == "needs") return service.needs(case_of(request));
  if (ask == "supply") return service.server().supply(case_of(request), conventions_of(request));
  if (ask == "set_test") {
    return service.server().set_test(case_of(request), conventions_of(request));
  }
  if (ask == "judge") return as_json(service.server().judge());
  if (ask == "load") return service.load(case_of(request), request.at("parcel")), Json();
  if (ask == "warm_up") {
    service.loaded().warm_up();
    return harness::as_json(service.loaded().timing());
  }
  if (ask == "sample") return service.loaded().sample(request.at("count"));
  if (ask == "take_test") return service.loaded().take_test(request.at("parcel"));
  if (ask == "verify") return as_json(service.loaded().verify());
  if (ask == "floor") {
    const auto floor = service.loaded().measure_floor();
    return {floor.read_us, floor.math_us};
  }
  if (ask == "unload") return service.unload(), Json();
  throw BadInput("this worker is of another version of kvgate: it does not know '{}'", ask);
}

Json answer(Service& service, const Json& request) {
  const std::string ask = request.at("ask");
  auto list = Json::array();
  if (ask == "catalogue") {
    for (const auto& info : service.catalogue()) list.push_back(harness::as_json(info));
    return {{"kernels", list}, {"operators", service.validated_operators()}};
  }
  if (ask == "open") {
    service.open(DeviceName::parse(request.at("device")), request.at("name"), request.at("options"),
                 request.at("declared"));
    const std::scoped_lock lock(mutex);
    limits = {request.at("kernel_seconds"), request.at("compile_seconds")};
  } else if (ask == "facts") {
    return harness::as_json(service.context().device.facts());
  } else if (ask == "readings") {
    return harness::as_json(service.context().device.readings());
  } else if (ask == "why_unsupported") {
    for (const std::string id : request.at("cases")) {
      list.push_back(service.why_unsupported(Case::parse(id)));
    }
  } else if (ask == "check") {
    return as_json(service.check(case_of(request), request.at("check"), request.at("guarding")));
  } else if (ask == "traps") {
    return service.context().arena.traps();
  } else {
    return answer_of_timing(service, request);
  }
  return list;
}

Json describe_error() {
  const auto error = [](const char* kind, const std::exception& thrown) {
    return Json{{"error", kind}, {"message", thrown.what()}};
  };
  try {
    throw;
  } catch (const Failure& failure) {
    return {{"error", "failure"}, {"finding", harness::as_json(failure.finding)}};
  } catch (const NotSupported& thrown) {
    return error("unsupported", thrown);
  } catch (const BadInput& thrown) {
    return error("bad_input", thrown);
  } catch (const NoDevice& thrown) {
    return error("no_device", thrown);
  } catch (const HardwareFault& thrown) {
    return error("hardware_fault", thrown);
  } catch (const DeviceFault& thrown) {
    return error("fault", thrown);
  } catch (const std::exception& thrown) {
    return error("cannot_run", thrown);
  }
}

int serve(const kvgate_library* library, const char* load_error) {
  Channel channel(worker_socket);
  std::optional<Service> service;
  while (const auto line = channel.receive()) {
    const auto request = Json::parse(*line);
    if (request.at("ask") == "quit") break;
    Json reply;
    try {
      if (library == nullptr) throw BadInput("{}", load_error != nullptr ? load_error : "");
      if (!service) service.emplace(*library, offered_operators);
      reply = {{"value", answer(*service, request)}};
    } catch (const std::exception&) {
      reply = describe_error();
      try {
        if (service) service->settle();
      } catch (const std::exception&) {
        reply = describe_error();
      }
    }
    note_loaded_libraries();
    reply["sources"] = take_new_sources();
    send(reply, reply.value("error", "").ends_with("fault"));
  }
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace kvgate::harness

int kvgate_is_worker() {
  static const bool is_worker = kvgate::harness::become_worker();
  return is_worker ? 1 : 0;
}

int kvgate_serve(const kvgate_library* library, const char* error) {
  return kvgate_is_worker() != 0 ? kvgate::harness::serve(library, error) : EXIT_FAILURE;
}

void kvgate_add_operators(const kvgate_operator_library* library) {
  kvgate::harness::offered_operators.push_back(library);
}

void kvgate_note_source(const char* path) { kvgate::harness::note_source(path); }

int kvgate_enter_stream(const kvgate_host* host, void* stream) {
  return kvgate::harness::HostServices::enter_stream(*host, stream) ? 1 : 0;
}

void kvgate_compiling(int compiling) {
  using kvgate::harness::Clock;
  // These calls may nest, and the call around them may be on the compile clock itself.
  static thread_local std::vector<Clock> interrupted;
  if (compiling != 0) {
    interrupted.push_back(kvgate::harness::start_clock(Clock::compile));
  } else if (!interrupted.empty()) {
    kvgate::harness::start_clock(interrupted.back());
    interrupted.pop_back();
  }
}
