#include "harness/devices/cuda/nvml.hpp"

#include <array>

namespace kvgate::harness::cuda {
namespace {

// Some toolkits come without nvml.h, so its few constants are restated.
constexpr int success = 0;
constexpr int sm_clock = 1;
constexpr int memory_clock = 2;
constexpr int gpu_sensor = 0;
constexpr int corrected = 0;
constexpr int uncorrected = 1;
constexpr int since_driver_load = 0;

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

void Nvml::read_text(Facts& facts, const char* key, const char* function) const {
  auto* call = library_.find<int(void*, char*, unsigned)>(function);
  std::array<char, 96> text{};
  if (gpu_ != nullptr && call != nullptr && call(gpu_, text.data(), text.size()) == success) {
    facts[key] = text.data();
  }
}

Facts Nvml::facts() const {
  Facts facts;
  read_text(facts, "serial", "nvmlDeviceGetSerial");
  read_text(facts, "vbios", "nvmlDeviceGetVbiosVersion");
  read(facts, "link_width", 1U, "nvmlDeviceGetCurrPcieLinkWidth");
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

Facts Nvml::health() const {
  auto facts = readings();
  read(facts, "power_w", 1000U, "nvmlDeviceGetPowerUsage");
  read(facts, "ecc_corrected", 1ULL, "nvmlDeviceGetTotalEccErrors", corrected, since_driver_load);
  read(facts, "ecc_uncorrected", 1ULL, "nvmlDeviceGetTotalEccErrors", uncorrected,
       since_driver_load);
  auto* remapped = library_.find<int(void*, unsigned*, unsigned*, unsigned*, unsigned*)>(
      "nvmlDeviceGetRemappedRows");
  std::array<unsigned, 4> rows{};
  if (gpu_ != nullptr && remapped != nullptr &&
      remapped(gpu_, rows.data(), &rows[1], &rows[2], &rows[3]) == success) {
    facts["remapped_rows"] = std::int64_t{rows[0]} + rows[1];
    facts["remap_pending"] = std::int64_t{rows[2]};
    facts["remap_failed"] = std::int64_t{rows[3]};
  }
  return facts;
}

}  // namespace kvgate::harness::cuda
