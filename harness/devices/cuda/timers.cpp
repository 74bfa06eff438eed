#include "harness/devices/cuda/timers.hpp"

#include <algorithm>
#include <ranges>
#include <vector>

#include "harness/core/error.hpp"
#include "harness/devices/cuda/activity.hpp"
#include "harness/devices/cuda/probes.hpp"
#include "harness/devices/cuda/runtime.hpp"

namespace kvgate::harness::cuda {
namespace {

// Empties L2 with one kernel that reads: a memset would leave dirty lines for the next kernel to
// write back.
class Evictor {
 public:
  explicit Evictor(Index l2_bytes) : bytes_(5 * l2_bytes), filler_(allocate(bytes_)) {
    fill_random(nullptr, filler_.get(), bytes_);
    check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  }

  void evict(cudaStream_t stream) const {
    check(cudaCtxResetPersistingL2Cache(), "cudaCtxResetPersistingL2Cache");
    evict_with(stream, filler_.get(), bytes_);
  }

 private:
  Index bytes_;
  std::shared_ptr<std::byte> filler_;
};

class EventTimer : public Timer {
 public:
  explicit EventTimer(Index l2_bytes) : evictor_(l2_bytes) {
    check(cudaEventCreate(&start_), "cudaEventCreate");
    check(cudaEventCreate(&end_), "cudaEventCreate");
  }
  ~EventTimer() override {
    cudaEventDestroy(start_);
    cudaEventDestroy(end_);
  }

  std::string name() const override { return "events"; }

  double measure(Stream handle, const Task& launch) override {
    auto* stream = static_cast<cudaStream_t>(handle);
    evictor_.evict(stream);
    check(cudaEventRecord(start_, stream), "cudaEventRecord");
    launch();
    check(cudaEventRecord(end_, stream), "cudaEventRecord");
    check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_, end_), "cudaEventElapsedTime");
    return milliseconds * 1e3;
  }

 private:
  Evictor evictor_;
  cudaEvent_t start_ = nullptr;
  cudaEvent_t end_ = nullptr;
};

// From the start of the first kernel to the end of the last, on any stream.
class CuptiTimer : public Timer {
 public:
  explicit CuptiTimer(Index l2_bytes) : evictor_(l2_bytes) {}

  std::string name() const override { return "cupti"; }

  double measure(Stream stream, const Task& launch) override {
    return sample(stream, launch, 1).front();
  }

  // Fetching the records takes longer than most kernels, so it is done once.
  std::vector<double> sample(Stream stream, const Task& launch, int count) override {
    for (int i = 0; i < count; ++i) {
      check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
      evictor_.evict(static_cast<cudaStream_t>(stream));
      launch();
    }
    const auto intervals = drain_activity();
    // A sample is what ran between its eviction and the next. What ran before them all is old.
    std::vector<double> times(count);
    auto end = intervals.end();
    for (auto& time : std::views::reverse(times)) {
      auto first = end;
      while (first != intervals.begin() && !is_eviction(std::prev(first)->launch.name.c_str()))
        --first;
      if (first == intervals.begin() || first == end) {
        throw CannotRun("CUPTI saw no work of the kernel on the GPU");
      }
      const auto last = std::ranges::max_element(first, end, {}, &Activity::end);
      time = static_cast<double>(last->end - first->start) / 1e3;
      end = std::prev(first);
    }
    return times;
  }

 private:
  Evictor evictor_;
};

}  // namespace

std::unique_ptr<Timer> make_timer(Index l2_bytes) {
  if (start_recording()) return std::make_unique<CuptiTimer>(l2_bytes);
  return std::make_unique<EventTimer>(l2_bytes);
}

}  // namespace kvgate::harness::cuda
