#include "harness/devices/cuda/nvml.hpp"

#include <array>

namespace kvgate::harness::cuda {
namespace {

// Some toolkits come without nvml.h, so its few constants are restated.
constexpr int success = 0;
constexpr int sm_clock = 1;
constexpr int memory_clock = 2;
constexpr int gpu_sensor = 0;

}  // namespace

Nvml::Nvml(const std::string& uuid) {
  if (!library_ || library_.find<int()>("nvmlInit_v2")() != success) return;
  library_.find<int(const char*, void**)>("nvmlDeviceGetHandleByUUID")(uuid.c_str(), &gpu_);
}

template <class Value, class... Selector>
void Nvml::read(Facts& facts, const char* key, Value unit, const char* function,
                Selector... selector) const {
  auto* call = library_.find<int(void*, Selector..., Value*)>(function);
  Value value = 0;
  if (gpu_ != nullptr && call != nullptr && call(gpu_, selector..., &value) == success) {
    facts[key] = static_cast<std::int64_t>(value / unit);
  }
}

Facts Nvml::facts() const {
  Facts facts;
  read(facts, "max_sm_clock_mhz", 1U, "nvmlDeviceGetMaxClockInfo", sm_clock);
  read(facts, "max_memory_clock_mhz", 1U, "nvmlDeviceGetMaxClockInfo", memory_clock);
  read(facts, "power_limit_w", 1000U, "nvmlDeviceGetEnforcedPowerLimit");
  std::array<char, 96> version{};
  if (gpu_ != nullptr && library_.find<int(char*, unsigned)>("nvmlSystemGetDriverVersion")(
                             version.data(), version.size()) == success) {
    facts["driver"] = version.data();
  }
  return facts;
}

Facts Nvml::readings() const {
  Facts facts;
  read(facts, "sm_clock_mhz", 1U, "nvmlDeviceGetClockInfo", sm_clock);
  read(facts, "memory_clock_mhz", 1U, "nvmlDeviceGetClockInfo", memory_clock);
  read(facts, "temperature_c", 1U, "nvmlDeviceGetTemperature", gpu_sensor);
  read(facts, "throttle_reasons", 1ULL, "nvmlDeviceGetCurrentClocksThrottleReasons");
  return facts;
}

}  // namespace kvgate::harness::cuda
