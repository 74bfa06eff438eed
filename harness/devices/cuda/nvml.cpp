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
constexpr int insufficient_size = 7;
constexpr int slowdown_threshold = 1;
constexpr int memory_threshold = 2;
constexpr int operating_threshold = 3;
constexpr unsigned remote_is_switch = 2;
constexpr unsigned most_nvlinks = 36;
constexpr unsigned long long xid_event = 8;
constexpr unsigned memory_temperature_field = 82;
constexpr unsigned common_nvlink_speed_field = 90;
constexpr unsigned nvlink_speed_field = 164;

struct FieldValue {
  unsigned id;
  unsigned scope;
  long long timestamp = 0;
  long long latency = 0;
  int type = 0;
  int status = 0;
  unsigned long long value = 0;  // A union, whose narrower members leave the rest as it was.
};

struct EventData {
  void* gpu;
  unsigned long long type;
  unsigned long long data;
  unsigned gpu_instance;
  unsigned compute_instance;
};

}  // namespace

Nvml::Nvml(const std::string& uuid) {
  if (!library_ || library_.find<int()>("nvmlInit_v2")() != success) return;
  library_.find<int(const char*, void**)>("nvmlDeviceGetHandleByUUID")(uuid.c_str(), &gpu_);
}

template <class... Argument>
bool Nvml::succeeds(const char* function, Argument... arguments) const {
  auto* call = library_.find<int(void*, Argument...)>(function);
  return gpu_ != nullptr && call != nullptr && call(gpu_, arguments...) == success;
}

template <class Value, class... Selector>
void Nvml::read(Facts& facts, const char* key, Value unit, const char* function,
                Selector... selector) const {
  Value value = 0;
  if (succeeds(function, selector..., &value)) facts[key] = static_cast<std::int64_t>(value / unit);
}

void Nvml::read_text(Facts& facts, const char* key, const char* function) const {
  std::array<char, 96> text{};
  if (succeeds(function, text.data(), unsigned{text.size()})) facts[key] = text.data();
}

std::optional<std::int64_t> Nvml::field(unsigned id, unsigned scope) const {
  FieldValue asked{id, scope};
  const bool whole_number =
      succeeds("nvmlDeviceGetFieldValues", 1, &asked) && asked.status == success && asked.type != 0;
  if (!whole_number) return std::nullopt;
  const bool narrow = asked.type == 1 || asked.type == 5;
  return static_cast<std::int64_t>(narrow ? asked.value & 0xffffffff : asked.value);
}

void Nvml::read_nvlinks(Facts& facts) const {
  std::int64_t links = 0;
  std::int64_t active = 0;
  std::int64_t switched = 0;
  for (unsigned link = 0; link < most_nvlinks; ++link) {
    unsigned state = 0;
    if (!succeeds("nvmlDeviceGetNvLinkState", link, &state)) continue;
    ++links;
    if (state == 0) continue;
    if (++active == 1) {
      auto speed = field(nvlink_speed_field, link);
      if (speed.value_or(0) == 0) speed = field(common_nvlink_speed_field);
      if (speed.value_or(0) > 0) facts["nvlink_mb_s"] = *speed;
    }
    unsigned remote = 0;
    if (succeeds("nvmlDeviceGetNvLinkRemoteDeviceType", link, &remote) &&
        remote == remote_is_switch) {
      ++switched;
    }
  }
  if (links == 0) return;
  facts.insert({{"nvlinks", links}, {"nvlinks_active", active}, {"nvlinks_to_switch", switched}});
}

void Nvml::read_nvlink_errors(Facts& facts) const {
  // Hopper and later count link by link; earlier GPUs give a total.
  struct Counter {
    const char* key;
    unsigned of_link;
    unsigned total;
  };
  for (const auto& [key, of_link, total] :
       {Counter{"nvlink_replays", 161, 52}, Counter{"nvlink_recoveries", 162, 59},
        Counter{"nvlink_crc_errors", 163, 38}}) {
    auto sum = field(total);
    const bool by_link = !sum;
    for (unsigned link = 0; by_link && link < most_nvlinks; ++link) {
      if (const auto count = field(of_link, link)) sum = sum.value_or(0) + *count;
    }
    if (sum) facts[key] = *sum;
  }
}

void Nvml::read_xids(Facts& facts) const {
  if (!events_) {
    void* set = nullptr;
    const bool listening = gpu_ != nullptr &&
                           library_.find<int(void**)>("nvmlEventSetCreate")(&set) == success &&
                           succeeds("nvmlDeviceRegisterEvents", xid_event, set);
    events_ = listening ? set : nullptr;
  }
  auto* next = library_.find<int(void*, EventData*, unsigned)>("nvmlEventSetWait_v2");
  if (*events_ == nullptr || next == nullptr) return;
  // A GPU that has fallen off the bus may never stop reporting.
  constexpr int most_at_once = 100;
  EventData event{};
  for (int i = 0; i < most_at_once && next(*events_, &event, 0) == success; ++i) {
    ++xids_;
    last_xid_ = static_cast<std::int64_t>(event.data);
  }
  facts["xids"] = xids_;
  if (xids_ > 0) facts["last_xid"] = last_xid_;
}

Facts Nvml::facts() const {
  Facts facts;
  read_text(facts, "serial", "nvmlDeviceGetSerial");
  read_text(facts, "vbios", "nvmlDeviceGetVbiosVersion");
  read(facts, "link_width", 1U, "nvmlDeviceGetCurrPcieLinkWidth");
  read(facts, "max_sm_clock_mhz", 1U, "nvmlDeviceGetMaxClockInfo", sm_clock);
  read(facts, "max_memory_clock_mhz", 1U, "nvmlDeviceGetMaxClockInfo", memory_clock);
  read(facts, "power_limit_w", 1000U, "nvmlDeviceGetEnforcedPowerLimit");
  read(facts, "default_power_limit_w", 1000U, "nvmlDeviceGetPowerManagementDefaultLimit");
  read_text(facts, "part_number", "nvmlDeviceGetBoardPartNumber");
  read(facts, "memory_bus_bits", 1U, "nvmlDeviceGetMemoryBusWidth");
  read(facts, "max_link_width", 1U, "nvmlDeviceGetMaxPcieLinkWidth");
  read(facts, "max_link_generation", 1U, "nvmlDeviceGetMaxPcieLinkGeneration");
  read(facts, "card_link_generation", 1U, "nvmlDeviceGetGpuMaxPcieLinkGeneration");
  const char* threshold = "nvmlDeviceGetTemperatureThreshold";
  read(facts, "slowdown_temperature_c", 1U, threshold, slowdown_threshold);
  read(facts, "max_temperature_c", 1U, threshold, operating_threshold);
  read(facts, "max_memory_temperature_c", 1U, threshold, memory_threshold);
  std::array<unsigned, 2> ecc{};  // As it is, and after the next reset.
  if (succeeds("nvmlDeviceGetEccMode", ecc.data(), &ecc[1])) facts["ecc"] = std::int64_t{ecc[0]};
  read_nvlinks(facts);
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
  read(facts, "link_generation", 1U, "nvmlDeviceGetCurrPcieLinkGeneration");
  read(facts, "link_width", 1U, "nvmlDeviceGetCurrPcieLinkWidth");
  read(facts, "pcie_replays", 1U, "nvmlDeviceGetPcieReplayCounter");
  if (const auto celsius = field(memory_temperature_field); celsius.value_or(0) > 0) {
    facts["memory_temperature_c"] = *celsius;
  }
  read_nvlink_errors(facts);
  read_xids(facts);
  // Given no room for the list, it gives its length.
  auto* list =
      library_.find<int(void*, unsigned*, void*)>("nvmlDeviceGetComputeRunningProcesses_v3");
  unsigned processes = 0;
  if (gpu_ != nullptr && list != nullptr && list(gpu_, &processes, nullptr) == insufficient_size) {
    facts["processes"] = std::int64_t{processes};
  }
  std::array<unsigned, 4> rows{};
  if (succeeds("nvmlDeviceGetRemappedRows", rows.data(), &rows[1], &rows[2], &rows[3])) {
    facts["remapped_rows"] = std::int64_t{rows[0]} + rows[1];
    facts["remap_pending"] = std::int64_t{rows[2]};
    facts["remap_failed"] = std::int64_t{rows[3]};
  }
  return facts;
}

}  // namespace kvgate::harness::cuda
