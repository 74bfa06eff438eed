#include "harness/devices/cpu/cpu_device.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "harness/core/error.hpp"
#include "harness/core/machine.hpp"
#include "harness/core/stopwatch.hpp"
#include "harness/devices/cpu/blocks.hpp"
#include "harness/devices/cpu/queues.hpp"

namespace kvgate::harness {
namespace {

void read_on_all_cores(const std::byte* data, Index bytes) {
  const auto* words = reinterpret_cast<const std::uint64_t*>(data);
  std::uint64_t sum = 0;
#pragma omp parallel for simd reduction(^ : sum)
  for (Index i = 0; i < bytes / 8; ++i) sum ^= words[i];
  [[maybe_unused]] const volatile auto kept = sum;
}

// The result owns the file.
std::shared_ptr<std::byte> map_shared(int file, Index bytes) {
  if (file < 0) return nullptr;
  void* data = lseek(file, 0, SEEK_END) == bytes
                   ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                   : MAP_FAILED;
  if (data == MAP_FAILED) return close(file), nullptr;
  return {static_cast<std::byte*>(data),
          [=](std::byte* held) { munmap(held, bytes), close(file); }};
}

class HostTimer : public Timer {
 public:
  explicit HostTimer(Device& device)
      : device_(device),
        filler_(std::clamp(2 * sysconf(_SC_LEVEL3_CACHE_SIZE), 32L << 20, 128L << 20),
                std::byte{1}) {}

  std::string name() const override { return "host"; }

  double measure(Stream stream, const Task& launch) override {
    read_on_all_cores(filler_.data(), std::ssize(filler_));
    const Stopwatch watch;
    launch();
    device_.synchronize(stream);
    return watch.microseconds();
  }

 private:
  Device& device_;
  std::vector<std::byte> filler_;
};

class CpuDevice : public Device {
 public:
  kvgate_device_type type() const override { return KVGATE_CPU; }
  Facts facts() const override {
    return {{"name", processor_name()},
            {"cores", Index{usable_cores()}},
            {"memory_bytes", sysconf(_SC_PHYS_PAGES) * granule()}};
  }
  Index free_bytes() const override { return available_memory(); }

  int current() const override { return current_; }
  void set_current(int device) override { current_ = device; }

  Index granule() const override { return sysconf(_SC_PAGESIZE); }
  std::byte* reserve(Index bytes) override {
    void* begin =
        mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (begin == MAP_FAILED) throw CannotRun("mmap: {}", std::strerror(errno));
    return static_cast<std::byte*>(begin);
  }
  void release(std::byte* begin, Index bytes) noexcept override { munmap(begin, bytes); }
  // Pages appear when they are first touched; large ones make that much quicker.
  void map(const Span& span) override { madvise(span.begin, span.bytes, MADV_HUGEPAGE); }
  void unmap(const Span& span) noexcept override {
    mprotect(span.begin, span.bytes, PROT_NONE);
    madvise(span.begin, span.bytes, MADV_DONTNEED);
  }
  void protect(const Span& span, Access access) override {
    const int rights =
        (access == Access::none ? 0 : PROT_READ) | (access == Access::write ? PROT_WRITE : 0);
    if (mprotect(span.begin, span.bytes, rights) != 0) {
      throw CannotRun("mprotect: {}", std::strerror(errno));
    }
  }
  std::shared_ptr<std::byte> allocate_pinned(Index bytes) override {
    return {new std::byte[bytes], std::default_delete<std::byte[]>()};
  }
  SharedMemory allocate_shared(Index bytes) override {
    const int file = memfd_create("kvgate", MFD_CLOEXEC);
    if (ftruncate(file, bytes) != 0) return close(file), SharedMemory();
    return {map_shared(file, bytes), fmt::format("/proc/{}/fd/{}", getpid(), file)};
  }
  std::shared_ptr<std::byte> open_shared(const std::string& handle, Index bytes) override {
    return map_shared(open(handle.c_str(), O_RDWR | O_CLOEXEC), bytes);
  }

  Stream stream(int device, int index) override { return queues_.stream(device, index); }
  void copy(Stream stream, void* to, const void* from, Index bytes) override {
    enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  }
  void fill(Stream stream, std::byte* to, Index bytes, std::uint32_t word) override {
    enqueue(stream, [=] { repeat_word(to, bytes, word); });
  }
  void enqueue(Stream stream, Task task) override { queues_.enqueue(stream, std::move(task)); }
  Event record(Stream stream) override { return queues_.record(stream); }
  void wait(Stream stream, Event event) override { queues_.wait(stream, event); }
  void synchronize(Stream stream) override { queues_.synchronize(stream); }
  void synchronize_all() override { queues_.synchronize_all(); }
  void forget_events() override { queues_.forget_events(); }
  Task capture(Stream stream, const Task& launch) override {
    return queues_.capture(stream, launch);
  }

  std::optional<std::vector<DeviceLaunch>> watch(const Task& work) override {
    return watch_blocks(work);
  }

  std::unique_ptr<Timer> make_timer() override { return std::make_unique<HostTimer>(*this); }
  void read_through(Stream stream, const std::byte* data, Index bytes) override {
    enqueue(stream, [=] { read_on_all_cores(data, bytes); });
  }

 private:
  Queues queues_;
  int current_ = 0;
};

}  // namespace

std::unique_ptr<Device> open_cpu_device() { return std::make_unique<CpuDevice>(); }

}  // namespace kvgate::harness
