#include "harness/devices/cuda/timers.hpp"

#include <cupti_activity.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <ranges>
#include <vector>

#include "harness/core/error.hpp"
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

// When each kernel, copy and memset ran. CUPTI reports through global callbacks, from any thread.
class Activity {
 public:
  struct Interval {
    std::uint64_t start;
    std::uint64_t end;
    bool eviction = false;
  };

  static Activity& instance() {
    static auto* const one = new Activity;  // CUPTI may call back while the process exits.
    return *one;
  }

  bool start() {
    const auto callbacks =
        cupti_.find<decltype(cuptiActivityRegisterCallbacks)>("cuptiActivityRegisterCallbacks");
    const auto enable = cupti_.find<decltype(cuptiActivityEnable)>("cuptiActivityEnable");
    return cupti_ && callbacks(lend_buffer, take_buffer) == CUPTI_SUCCESS &&
           enable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) == CUPTI_SUCCESS &&
           enable(CUPTI_ACTIVITY_KIND_MEMCPY) == CUPTI_SUCCESS &&
           enable(CUPTI_ACTIVITY_KIND_MEMSET) == CUPTI_SUCCESS;
  }

  // Waits for the device, then gives all that ran since the last call, by start.
  std::vector<Interval> drain() {
    check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
    flush_(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    const std::scoped_lock lock(mutex_);
    std::ranges::sort(intervals_, {}, &Interval::start);
    return std::exchange(intervals_, {});
  }

 private:
  static void lend_buffer(std::uint8_t** buffer, std::size_t* bytes, std::size_t* max_records) {
    *bytes = 1U << 18;
    *buffer = static_cast<std::uint8_t*>(std::aligned_alloc(8, *bytes));
    *max_records = 0;
  }

  static void take_buffer(CUcontext, std::uint32_t, std::uint8_t* buffer, std::size_t,
                          std::size_t used) {
    auto& self = instance();
    const std::scoped_lock lock(self.mutex_);
    for (CUpti_Activity* record = nullptr; self.next_(buffer, used, &record) == CUPTI_SUCCESS;) {
      if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
        self.add<CUpti_ActivityKernel9>(record);
        self.intervals_.back().eviction =
            is_eviction(reinterpret_cast<const CUpti_ActivityKernel9*>(record)->name);
      }
      if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) self.add<CUpti_ActivityMemcpy5>(record);
      if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) self.add<CUpti_ActivityMemset4>(record);
    }
    std::free(buffer);
  }

  template <class Record>
  void add(const CUpti_Activity* any) {
    const auto* record = reinterpret_cast<const Record*>(any);
    intervals_.push_back({record->start, record->end});
  }

  SharedLibrary cupti_ = load_toolkit_library("cupti");
  decltype(&cuptiActivityFlushAll) flush_ =
      cupti_.find<decltype(cuptiActivityFlushAll)>("cuptiActivityFlushAll");
  decltype(&cuptiActivityGetNextRecord) next_ =
      cupti_.find<decltype(cuptiActivityGetNextRecord)>("cuptiActivityGetNextRecord");
  std::mutex mutex_;
  std::vector<Interval> intervals_;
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
    const auto intervals = Activity::instance().drain();
    // A sample is what ran between its eviction and the next. What ran before them all is old.
    std::vector<double> times(count);
    auto end = intervals.end();
    for (auto& time : std::views::reverse(times)) {
      auto first = end;
      while (first != intervals.begin() && !std::prev(first)->eviction) --first;
      if (first == intervals.begin() || first == end) {
        throw CannotRun("CUPTI saw no work of the kernel on the GPU");
      }
      const auto last = std::ranges::max_element(first, end, {}, &Activity::Interval::end);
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
  if (Activity::instance().start()) return std::make_unique<CuptiTimer>(l2_bytes);
  return std::make_unique<EventTimer>(l2_bytes);
}

}  // namespace kvgate::harness::cuda
