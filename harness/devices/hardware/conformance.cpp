#include "harness/devices/hardware/conformance.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "harness/core/error.hpp"
#include "harness/core/interrupt.hpp"
#include "harness/core/scope_exit.hpp"
#include "harness/core/stopwatch.hpp"
#include "harness/devices/hardware/device_buffer.hpp"

namespace kvgate::harness {
namespace {

constexpr unsigned seconds_allowed = 60;

// What a test's process leaves for its parent, however it ends.
struct Verdict {
  bool opened;
  bool fault_due;
  bool finished;
  std::array<char, 400> broken;

  void report(const std::string& text) { text.copy(broken.data(), broken.size() - 1); }
};

struct Bench {
  Device& device;
  Verdict& verdict;
  DeviceBuffer memory{device, 1 << 20};
  Stream stream = device.stream(0, 0);

  void require(bool kept, const std::string& otherwise) const {
    if (!kept) throw Failure({"broken_promise", "", otherwise});
  }
  std::uint32_t word_at(Index offset, Stream on) const {
    const auto host = device.allocate_pinned(4);
    device.copy(on, host.get(), memory.data() + offset, 4);
    device.synchronize(on);
    std::uint32_t word = 0;
    std::memcpy(&word, host.get(), 4);
    return word;
  }
  void fill(std::uint32_t word) const { device.fill(stream, memory.data(), memory.bytes(), word); }
  // The same access must first succeed where it is allowed, or a fault would prove nothing.
  void expect_fault(const Task& allowed, const Task& forbidden) const {
    allowed();
    device.synchronize(stream);
    verdict.fault_due = true;
    forbidden();
    device.synchronize(stream);
    require(false, "the access did not fault");
  }
  Task read(Index offset) const {
    return [this, offset] { device.read_through(stream, memory.data() + offset, 16); };
  }
};

void copies(const Bench& b) {
  b.fill(0);
  b.device.fill(b.stream, b.memory.data() + 1, 5, 0x44332211);
  b.require(b.word_at(0, b.stream) == 0x33221100 && b.word_at(4, b.stream) == 0x1144,
            "a fill of 5 bytes at an odd address came back wrong");
}

void streams(const Bench& b) {
  std::vector<int> order;
  b.device.stall(b.stream);
  for (int i = 0; i < 16; ++i) {
    b.fill(i);
    b.device.copy(b.stream, b.memory.data(), b.memory.data() + b.memory.bytes() - 4, 4);
    b.device.enqueue(b.stream, [&order, i] { order.push_back(i); });
  }
  b.require(b.word_at(0, b.stream) == 15 && order.size() == 16 && std::ranges::is_sorted(order),
            "a stream's work ran out of order, or was not waited for");
}

void events(const Bench& b) {
  b.fill(1);
  b.device.synchronize(b.stream);
  b.device.enqueue(b.stream, [] { usleep(20000); });
  b.fill(2);
  auto* other = b.device.stream(0, 1);
  b.device.wait(other, b.device.record(b.stream));
  b.require(b.word_at(0, other) == 2, "a stream ran ahead of the event that it waits for");
}

void graphs(const Bench& b) {
  b.fill(1);
  b.device.synchronize(b.stream);
  const auto replay = b.device.capture(b.stream, [&] { b.fill(2); });
  b.require(b.word_at(0, b.stream) == 1, "work ran while it was being captured");
  for (int i = 0; i < 2; ++i) {
    b.fill(3);
    replay();
    b.require(b.word_at(0, b.stream) == 2, "a replay did not do the captured work");
  }
}

void guard_after(const Bench& b) {
  b.expect_fault(b.read(b.memory.bytes() - 16), b.read(b.memory.bytes()));
}

void guard_before(const Bench& b) { b.expect_fault(b.read(0), b.read(-16)); }

void read_only(const Bench& b) {
  b.fill(1);
  b.device.synchronize(b.stream);
  b.memory.set_access(Access::read);
  b.expect_fault(b.read(0), [&] { b.fill(2); });
}

void revoked(const Bench& b) {
  b.expect_fault(b.read(0), [&] {
    b.memory.set_access(Access::none);
    b.read(0)();
  });
}

void clock(const Bench& b) {
  const DeviceBuffer large(b.device, Index{b.device.type() == KVGATE_CPU ? 64 : 512} << 20);
  b.device.fill(b.stream, large.data(), large.bytes(), 0x3c5ab7e1);
  const Task work = [&] {
    for (int i = 0; i < 4; ++i) b.device.read_through(b.stream, large.data(), large.bytes());
  };
  const auto timer = b.device.make_timer();
  // The least of several, since the host's clock also counts whatever else the host does.
  double own = 1e18;
  double host = 1e18;
  for (int i = 0; i < 7; ++i) {
    own = std::min(own, timer->measure(b.stream, work));
    const Stopwatch watch;
    work();
    b.device.synchronize(b.stream);
    host = std::min(host, watch.microseconds());
  }
  b.require(own > host / 4 && own < host * 4,
            fmt::format("it gave {:.0f} us for work that took the host {:.0f} us", own, host));
}

struct Test {
  const char* name;
  void (*run)(const Bench&);
  const char* trusted_for;
};

const std::array<Test, 9> tests{{
    {"copies", copies, "inputs, poison and results"},
    {"streams", streams, "the order of a kernel's work"},
    {"events", events, "the order between streams and devices"},
    {"graphs", graphs, "capture and replay"},
    {"guard_after", guard_after, "accesses past a buffer's end"},
    {"guard_before", guard_before, "accesses before a buffer's start"},
    {"read_only", read_only, "writes to inputs"},
    {"revoked", revoked, "use of another device's memory"},
    {"clock", clock, "timings"},
}};

[[noreturn]] void run_in_child(const Test& test, const DeviceName& name, Verdict& verdict) {
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  alarm(seconds_allowed);
  try {
    const auto device = open_device(name);
    verdict.opened = true;
    const Bench bench{*device, verdict};
    test.run(bench);
  } catch (const DeviceFault& error) {
    if (!verdict.fault_due) verdict.report(error.what());
  } catch (const std::exception& error) {
    verdict.report(error.what());
  }
  verdict.finished = true;
  _exit(0);
}

std::string how_broken(const Test& test, const DeviceName& name) {
  void* shared =
      mmap(nullptr, sizeof(Verdict), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw CannotRun("mmap: {}", std::strerror(errno));
  const ScopeExit unmap([&] { munmap(shared, sizeof(Verdict)); });
  auto& verdict = *static_cast<Verdict*>(shared);
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) throw CannotRun("fork: {}", std::strerror(errno));
  if (child == 0) run_in_child(test, name, verdict);
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  throw_if_interrupted();

  if (verdict.finished && !verdict.opened) throw CannotRun("{}", verdict.broken.data());
  if (verdict.finished) return verdict.broken.data();
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  if (verdict.fault_due && (signal == SIGSEGV || signal == SIGBUS)) return "";
  return signal == SIGALRM ? "it hung" : "its process died";
}

}  // namespace

std::vector<Promise> test_conformance(const DeviceName& name) {
  std::vector<Promise> promises;
  promises.reserve(tests.size());
  for (const auto& test : tests) {
    promises.push_back({test.name, test.trusted_for, how_broken(test, name)});
  }
  return promises;
}

}  // namespace kvgate::harness
