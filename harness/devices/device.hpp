// Memory, streams, graphs and a clock. Only workers open a device.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/core/finding.hpp"
#include "harness/core/integers.hpp"
#include "harness/devices/soaker.hpp"
#include "kvgate/kernel.h"

namespace kvgate::harness {

using Stream = void*;
using Event = void*;
using Task = std::function<void()>;

enum class Access { none, read, write };

// Whole granules of address space, and the logical device that their memory is on.
struct Span {
  std::byte* begin;
  Index bytes;
  int device;
};

struct Copy {
  std::byte* to;
  const std::byte* from;
  Index bytes;
};

struct SharedMemory {
  std::shared_ptr<std::byte> data;
  std::string handle;  // By which other processes open it.
};

struct DeviceLaunch {
  std::string name = {};  // As the compiler mangled it.
  std::array<Index, 3> grid = {};
  Index threads = 0;  // Of a block.
  Index shared_bytes = 0;
};

// A stream of logical device 0 whose work runs on only so many multiprocessors.
struct Partition {
  Stream stream;
  Index multiprocessors;
};

class Timer {
 public:
  virtual ~Timer() = default;
  // Times from timers of different names cannot be compared.
  virtual std::string name() const = 0;
  // Empties the caches, then gives the microseconds of the work that `launch` puts on the stream.
  virtual double measure(Stream stream, const Task& launch) = 0;
  // Several such times, which may cost less than taking each alone.
  virtual std::vector<double> sample(Stream stream, const Task& launch, int count);
};

// Functions throw DeviceFault if the device is lost, and CannotRun if it is short of something.
class Device {
 public:
  static constexpr int max_logical_devices = 8;
  // The index of the stream for the harness's own copies, which no kernel is given.
  static constexpr int transfer_stream = -2;

  virtual ~Device() = default;

  virtual kvgate_device_type type() const = 0;
  // Always has "name" and "memory_bytes".
  virtual Facts facts() const = 0;
  // Clocks, temperature and throttling, as they are now.
  virtual Facts readings() const { return {}; }
  // The readings, with power and the counts of memory errors, which are slower to get.
  virtual Facts health() const { return readings(); }
  virtual Index free_bytes() const = 0;

  // Logical devices are dealt over the physical ones in turn.
  virtual int physical_count() const { return 1; }
  virtual int current() const = 0;
  virtual void set_current(int device) = 0;

  // Reserved addresses fault until they are mapped, and mapped ones until they are given access.
  virtual Index granule() const = 0;
  virtual std::byte* reserve(Index bytes) = 0;
  virtual void release(std::byte* begin, Index bytes) noexcept = 0;
  virtual void map(const Span& span) = 0;
  virtual void unmap(const Span& span) noexcept = 0;
  virtual void protect(const Span& span, Access access) = 0;
  // A second, writable address of a mapped span, where that is cheaper than changing its access.
  virtual std::shared_ptr<std::byte> writable_alias(const Span& /*span*/) { return nullptr; }
  // Host memory that a queued copy reads when it runs, not when it is queued.
  virtual std::shared_ptr<std::byte> allocate_pinned(Index bytes) = 0;
  // While the result is held, copies from this host memory may be quicker.
  virtual std::shared_ptr<void> pin(std::byte* /*host*/, Index /*bytes*/) { return nullptr; }

  // Memory of logical device 0 for several processes. Both give null if that cannot be had.
  virtual SharedMemory allocate_shared(Index /*bytes*/) { return {}; }
  virtual std::shared_ptr<std::byte> open_shared(const std::string& /*handle*/, Index /*bytes*/) {
    return nullptr;
  }

  // One index always gives the same stream. No stream waits for another unless told to.
  virtual Stream stream(int device, int index) = 0;
  // Of at least this many, where the device can be divided.
  virtual std::optional<Partition> partition(int /*multiprocessors*/) { return std::nullopt; }
  virtual void copy(Stream stream, void* to, const void* from, Index bytes) = 0;
  // As repeat_word does.
  virtual void fill(Stream stream, std::byte* to, Index bytes, std::uint32_t word) = 0;
  virtual void enqueue(Stream stream, Task task) = 0;
  virtual Event record(Stream stream) = 0;
  virtual void wait(Stream stream, Event event) = 0;
  virtual void synchronize(Stream stream) = 0;
  virtual void synchronize_all() = 0;
  // Ends the life of every event.
  virtual void forget_events() = 0;
  // Records what `launch` puts on the stream; the result queues it again. Throws Failure if the
  // work cannot be captured.
  virtual Task capture(Stream stream, const Task& launch) = 0;

  // Leaves this word all over the memory that the next kernel gets without asking for it.
  virtual void poison_on_chip(Stream /*stream*/, std::uint32_t /*word*/) {}
  // Keeps the stream busy for a while, so that the host runs ahead of it.
  virtual void stall(Stream /*stream*/) {}
  // The stream's next work finds most of the device taken by another stream's, for about a stall.
  // The host has that long to queue it.
  virtual void crowd(Stream /*stream*/, Index /*microseconds*/) {}
  // Copies within the device, as a producer that lets a dependent launch start at once and writes
  // only after a stall.
  virtual void copy_late(Stream stream, const std::vector<Copy>& copies) {
    for (const auto& [to, from, bytes] : copies) copy(stream, to, from, bytes);
  }

  // The kernel's launches during `work`, which waits for them. Nothing if they cannot be seen.
  virtual std::optional<std::vector<DeviceLaunch>> watch(const Task& /*work*/) {
    return std::nullopt;
  }

  virtual std::unique_ptr<Timer> make_timer() = 0;
  // Reads these bytes as quickly as they can be read: the floor of a memory-bound kernel.
  virtual void read_through(Stream stream, const std::byte* data, Index bytes) = 0;
  // FLOP/s of a large 16-bit matrix product, if the device can measure one.
  virtual std::optional<double> matrix_rate() { return std::nullopt; }
  virtual std::optional<double> fp8_matrix_rate() { return std::nullopt; }
  // Null if the device has no soak of its own.
  virtual std::unique_ptr<Soaker> make_soaker() { return nullptr; }
};

// "cpu", "cuda" (every visible GPU), "cuda:N" (that one alone), or a plug-in's "PATH[:N]".
struct DeviceName {
  // Throws BadInput.
  static DeviceName parse(const std::string& text);
  std::string text() const;

  kvgate_device_type type = KVGATE_CPU;
  std::optional<int> ordinal = {};
  std::string plugin = {};
};

std::string device_type_name(kvgate_device_type type);

// Fills host memory with copies of a word, lowest byte first.
void repeat_word(std::byte* to, Index bytes, std::uint32_t word);

// Throws CannotRun with the reason if there is no such device.
std::unique_ptr<Device> open_device(const DeviceName& name);

}  // namespace kvgate::harness
