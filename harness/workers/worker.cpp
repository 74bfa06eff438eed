#include "harness/workers/worker.hpp"

#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include <algorithm>
#include <array>
#include <utility>
#include "harness/cases/described.hpp"
#include "harness/core/error.hpp"
#include "harness/core/fingerprint.hpp"
#include "harness/core/interrupt.hpp"
#include "harness/core/stopwatch.hpp"
#include "harness/results/serialise.hpp"
#include "harness/workers/process.hpp"
#include "harness/workers/protocol.hpp"

namespace kvgate::harness {
namespace {

constexpr double seconds_to_quit = 10;
constexpr double seconds_to_load_unremarked = 15;

// No kernel's own mistake raises these: they come from a scheduler, a person or a limit.
bool is_from_outside(int signal) {
  constexpr std::array signals{SIGKILL, SIGTERM, SIGINT,  SIGHUP, SIGQUIT,
                               SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};
  return std::ranges::count(signals, signal) > 0;
}

Notes read_notes(const Json& json) {
  Notes notes{.facts = read_facts(json.at("facts")), .declaration = json.at("declaration")};
  if (json.contains("bound_share")) notes.bound_share = json["bound_share"].get<double>();
  return notes;
}

// What Python's faulthandler has written, up to the first frame that is kvgate's own.
Facts python_stack(Channel& channel) {
  std::vector<std::string> frames;
  while (channel.ready(0)) {
    const auto line = channel.receive();
    if (!line || line->find("/python/kvgate/") != std::string::npos) break;
    if (line->starts_with("  File ")) frames.insert(frames.begin(), *line);
  }
  if (frames.empty()) return {};
  return {{"traceback", "Python stack (most recent call last):\n" + join(frames, "\n")}};
}

Finding hang(double seconds) {
  return {"hang", "", fmt::format("hang: the kernel had not finished after {:g} s", seconds),
          Facts{{"seconds", seconds}}};
}

}  // namespace

Worker::Worker(KernelSpec spec, WorkerOptions options)
    : spec_(std::move(spec)), options_(std::move(options)) {
  options_.environment.merge(spec_.environment());
}

Worker::~Worker() { stop(); }

void Worker::stop() {
  if (!process_) return;
  process_->channel().send(R"({"ask":"quit"})");
  process_->ended(seconds_to_quit);
  process_.reset();
}

void Worker::set_kernel(const std::string& name, const TimeLimits& limits) {
  spec_.name = name;
  options_.limits = limits;
  opened_ = false;
}

std::vector<KernelInfo> Worker::catalogue() try {
  const auto catalogue = ask({{"ask", "catalogue"}});
  for (const std::string description : catalogue.at("operators"))
    add_described_operator(description, nullptr);
  std::vector<KernelInfo> all;
  for (const auto& info : catalogue.at("kernels")) {
    all.push_back(read_kernel_info(info));
    all.back().declaration = all.back().declaration.with(spec_.declared);
  }
  return all;
} catch (const BadInput& error) {
  throw CannotLoad("{}", error.what());
}

Facts Worker::device_facts() { return read_facts(ask_on_device({{"ask", "facts"}})); }
Facts Worker::readings() { return read_facts(ask_on_device({{"ask", "readings"}})); }

std::vector<std::string> Worker::why_unsupported(const std::vector<Case>& cases) {
  auto ids = Json::array();
  for (const auto& c : cases) ids.push_back(c.id());
  return ask_on_device({{"ask", "why_unsupported"}, {"cases", ids}});
}

Notes Worker::check(const Case& c, const std::string& check, const Guarding& guarding) {
  return read_notes(ask_on_device(
      {{"ask", "check"}, {"case", c.id()}, {"check", check}, {"guarding", guarding}}));
}

std::vector<Trap> Worker::traps() { return ask_on_device({{"ask", "traps"}}); }

Needs Worker::needs(const Case& c) { return ask_on_device({{"ask", "needs"}, {"case", c.id()}}); }

Supply Worker::supply(const Case& c, const Needs& needs) {
  return ask_on_device({{"ask", "supply"}, {"case", c.id()}, {"needs", needs}});
}

Supply Worker::set_test(const Case& c, const Needs& needs) {
  return ask_on_device({{"ask", "set_test"}, {"case", c.id()}, {"needs", needs}});
}

Notes Worker::judge() { return read_notes(ask({{"ask", "judge"}})); }

void Worker::load(const Case& c, const Supply& supply) {
  ask_on_device({{"ask", "load"}, {"case", c.id()}, {"parcel", supply.handle}});
}

Timing Worker::warm_up() { return read_timing(ask({{"ask", "warm_up"}})); }

bool Worker::take_test(const Supply& supply) {
  return !supply.handle.empty() &&
         ask({{"ask", "take_test"}, {"parcel", supply.handle}}).get<bool>();
}

std::vector<double> Worker::sample(int count) { return ask({{"ask", "sample"}, {"count", count}}); }
Notes Worker::verify() { return read_notes(ask({{"ask", "verify"}})); }

Floor Worker::measure_floor() {
  const auto floor = ask({{"ask", "floor"}});
  return {floor.at(0), floor.at(1)};
}

void Worker::unload() {
  if (process_) ask({{"ask", "unload"}});
}

Json Worker::ask_on_device(const Json& request) {
  if (!process_ || !opened_) {
    ask({{"ask", "open"},
         {"device", options_.device.text()},
         {"name", spec_.name},
         {"options", spec_.options},
         {"declared", spec_.declared},
         {"kernel_seconds", options_.limits.kernel_seconds},
         {"compile_seconds", options_.limits.compile_seconds}});
    opened_ = true;
  }
  return ask(request);
}

Json Worker::ask(const Json& request) {
  throw_if_interrupted();
  if (!process_) {
    auto command = spec_.command;
    if (options_.debugger.ends_with("gdb"))
      command.insert(command.begin(), {options_.debugger, "-quiet", "-ex", "run", "--args"});
    options_.environment["KVGATE_DEBUGGER"] = options_.debugger;
    process_ = std::make_unique<Process>(command, options_.environment, !options_.debugger.empty());
    answered_ = opened_ = false;
  }
  process_->channel().send(dump(request));
  auto reply = receive();
  answered_ = true;
  for (const std::string path : reply.value("sources", Json::array())) note_source(path);
  if (reply.contains("error")) raise(reply);
  return reply.at("value");
}

Json Worker::receive() {
  // The worker times its kernel itself. This limit is for a worker that can no longer do so.
  const double limit = 2 * options_.limits.compile_seconds + options_.limits.kernel_seconds;
  bool remarked = answered_;
  for (const Stopwatch watch; !process_->channel().ready(50);) {
    if (process_->ended(0) && !process_->channel().ready(0)) report_death();
    try {
      throw_if_interrupted();
      if (watch.seconds() > limit) throw WorkerLost(hang(limit));
      const double to_load = options_.limits.compile_seconds;
      if (!answered_ && watch.seconds() > to_load) {
        throw CannotRun("{} had not loaded after {:g} s; --compile-timeout sets that limit",
                        spec_.library, to_load);
      }
      if (watch.seconds() > seconds_to_load_unremarked && !std::exchange(remarked, true)) {
        fmt::print(stderr,
                   "kvgate: waiting for {} to load, for at most {:g} s (--compile-timeout)\n",
                   spec_.library, to_load);
      }
    } catch (...) {
      process_.reset();
      throw;
    }
  }
  const auto line = process_->channel().receive();
  auto reply = Json::parse(line.value_or(""), nullptr, false);
  if (!reply.is_object()) report_death(line.value_or(""));
  return reply;
}

void Worker::raise(const Json& reply) {
  const std::string kind = reply["error"];
  const std::string message = reply.value("message", "");
  if (kind == "failure") throw Failure(read_finding(reply.at("finding")));
  if (kind == "unsupported") throw NotSupported("{}", message);
  if (kind == "bad_input") throw BadInput("{}: {}", spec_.library, message);
  if (kind == "cannot_run") throw CannotRun("{}", message);
  if (kind == "no_device") throw NoDevice("{}", message);
  process_.reset();
  if (kind == "hardware_fault") throw CannotRun("the device itself failed: {}", message);
  if (kind == "fault") throw WorkerLost({"illegal_access", message, "device fault: " + message});
  const double seconds = reply.at("seconds");
  if (reply.at("compiling"))
    throw CannotRun(
        "the kernel was still compiling after {:g} s; --compile-timeout sets that limit", seconds);
  throw WorkerLost(hang(seconds));
}

void Worker::report_death(const std::string& first_line) {
  const bool by_itself = process_->ended(seconds_to_quit);
  const auto details =
      first_line.starts_with("Fatal Python error") ? python_stack(process_->channel()) : Facts();
  const int status = process_->finish();
  process_.reset();
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  const auto how = !by_itself    ? "it closed its socket"
                   : signal != 0 ? fmt::format("{} (signal {})", strsignal(signal), signal)
                                 : fmt::format("it exited with status {}", WEXITSTATUS(status));
  if (by_itself && is_from_outside(signal)) {
    throw CannotRun("the worker was killed from outside{}",
                    signal == SIGKILL ? ", perhaps for want of memory" : ": " + how);
  }
  if (!answered_) {
    throw CannotLoad("{} cannot be loaded: its worker ended before it could answer: {}",
                     spec_.library, how);
  }
  if (signal == SIGSEGV || signal == SIGBUS) {
    throw WorkerLost({"illegal_access", how, "illegal access: " + how, details});
  }
  throw WorkerLost({"crash", how, "crash: " + how, details});
}

}  // namespace kvgate::harness
