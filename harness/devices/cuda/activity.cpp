#include "harness/devices/cuda/activity.hpp"

#include <cupti_activity.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "harness/core/scope_exit.hpp"
#include "harness/devices/cuda/runtime.hpp"

namespace kvgate::harness::cuda {
namespace {

// CUPTI reports through global callbacks, from any thread.
class Recorder {
 public:
  static Recorder& instance() {
    static auto* const one = new Recorder;  // CUPTI may call back while the process exits.
    return *one;
  }

  bool started() const { return started_; }

  bool start() {
    const auto callbacks =
        cupti_.find<decltype(cuptiActivityRegisterCallbacks)>("cuptiActivityRegisterCallbacks");
    const auto enable = cupti_.find<decltype(cuptiActivityEnable)>("cuptiActivityEnable");
    started_ = cupti_ && callbacks(lend_buffer, take_buffer) == CUPTI_SUCCESS &&
               std::ranges::all_of(kinds, [&](auto kind) { return enable(kind) == CUPTI_SUCCESS; });
    return started_;
  }

  void stop() {
    const auto disable = cupti_.find<decltype(cuptiActivityDisable)>("cuptiActivityDisable");
    for (const auto kind : kinds) disable(kind);
    started_ = false;
  }

  std::vector<Activity> drain() {
    check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
    flush_(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    const std::scoped_lock lock(mutex_);
    std::ranges::sort(activities_, {}, &Activity::start);
    return std::exchange(activities_, {});
  }

 private:
  static constexpr std::array kinds{CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                    CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET};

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
        const auto& kernel = self.add<CUpti_ActivityKernel9>(record);
        self.activities_.back().launch = {
            .name = kernel.name != nullptr ? kernel.name : "",
            .grid = {kernel.gridX, kernel.gridY, kernel.gridZ},
            .threads = Index{kernel.blockX} * kernel.blockY * kernel.blockZ,
            .shared_bytes = Index{kernel.staticSharedMemory} + kernel.dynamicSharedMemory};
      }
      if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) self.add<CUpti_ActivityMemcpy5>(record);
      if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) self.add<CUpti_ActivityMemset4>(record);
    }
    std::free(buffer);
  }

  template <class Record>
  const Record& add(const CUpti_Activity* any) {
    const auto* record = reinterpret_cast<const Record*>(any);
    activities_.push_back({record->start, record->end});
    return *record;
  }

  SharedLibrary cupti_ = load_toolkit_library("cupti");
  decltype(&cuptiActivityFlushAll) flush_ =
      cupti_.find<decltype(cuptiActivityFlushAll)>("cuptiActivityFlushAll");
  decltype(&cuptiActivityGetNextRecord) next_ =
      cupti_.find<decltype(cuptiActivityGetNextRecord)>("cuptiActivityGetNextRecord");
  bool started_ = false;
  std::mutex mutex_;
  std::vector<Activity> activities_;
};

// The mangled name of this namespace.
bool is_of_the_harness(const std::string& name) { return name.starts_with("_ZN6kvgate7harness"); }

}  // namespace

bool start_recording() { return Recorder::instance().start(); }

std::vector<Activity> drain_activity() { return Recorder::instance().drain(); }

std::optional<std::vector<DeviceLaunch>> watch_launches(const Task& work) {
  auto& recorder = Recorder::instance();
  const bool was_started = recorder.started();
  if (!was_started && !recorder.start()) return std::nullopt;
  const ScopeExit restore([&] {
    if (!was_started) recorder.stop();
  });
  recorder.drain();
  work();
  std::vector<DeviceLaunch> launches;
  for (auto& activity : recorder.drain()) {
    if (!activity.launch.name.empty() && !is_of_the_harness(activity.launch.name))
      launches.push_back(std::move(activity.launch));
  }
  return launches;
}

}  // namespace kvgate::harness::cuda
