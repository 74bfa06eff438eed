// The hip device, as a plug-in: see kvgate/device.h.
#include <array>
#include <map>
#include <memory>
#include <optional>
#include <sstream>

#include "harness/devices/hip/fault_message.hpp"
#include "harness/devices/hip/probes.hpp"
#include "kvgate/device.h"

namespace kvgate::hip {
namespace {

#ifdef __HIP_PLATFORM_NVIDIA__
constexpr const char* vendor = "nvidia";
constexpr std::int32_t dlpack_device = 2;  // kDLCUDA
#else
constexpr const char* vendor = "amd";
constexpr std::int32_t dlpack_device = 10;  // kDLROCM
#endif

// The largest cache behind L2 is the Infinity Cache's 256 MiB, which HIP does not report.
constexpr std::size_t eviction_bytes = std::size_t{768} << 20;
constexpr int stall_microseconds = 500;

int attribute(hipDeviceAttribute_t which, int ordinal) {
  int value = 0;
  KVGATE_HIP(hipDeviceGetAttribute, &value, which, ordinal);
  return value;
}

hipStream_t native(void* stream) { return static_cast<hipStream_t>(stream); }

// A pointer on AMD's platform, and an integer on NVIDIA's.
hipDeviceptr_t address(void* pointer) { return reinterpret_cast<hipDeviceptr_t>(pointer); }

struct Gpu {
  explicit Gpu(int ordinal)
      : ordinal(ordinal),

        probes(attribute(hipDeviceAttributeMultiprocessorCount, ordinal)),
        kilohertz(attribute(hipDeviceAttributeClockRate, ordinal)) {
    memory.type = hipMemAllocationTypePinned;
    memory.location.type = hipMemLocationTypeDevice;
    memory.location.id = ordinal;
    KVGATE_HIP(hipMemGetAllocationGranularity, &granule, &memory,
               hipMemAllocationGranularityMinimum);
    KVGATE_HIP(hipEventCreate, &start);
    KVGATE_HIP(hipEventCreate, &end);
  }

  int ordinal;

  Probes probes;
  int kilohertz;
  hipMemAllocationProp memory{};
  std::size_t granule = 0;
  std::map<void*, hipMemGenericAllocationHandle_t> mapped;
  hipEvent_t start = nullptr;
  hipEvent_t end = nullptr;
  void* eviction = nullptr;
  std::string facts;
};

std::optional<Gpu> gpu;
std::string last_error;

// A function that throws, as one that returns a status.
template <auto function>
struct Guarded;
template <class... Arguments, void (*function)(Arguments...)>
struct Guarded<function> {
  static std::int32_t call(Arguments... arguments) {
    try {
      function(arguments...);
      return KVGATE_DEVICE_OK;
    } catch (const std::exception& error) {
      last_error = error.what();
      return dynamic_cast<const Lost*>(&error) != nullptr ? KVGATE_DEVICE_LOST
                                                          : KVGATE_DEVICE_UNABLE;
    }
  }
};

std::string describe(int ordinal, int count) {
  hipDeviceProp_t properties{};
  KVGATE_HIP(hipGetDeviceProperties, &properties, ordinal);
  int runtime = 0;
  KVGATE_HIP(hipRuntimeGetVersion, &runtime);
  std::array<char, 32> pci{};
  KVGATE_HIP(hipDeviceGetPCIBusId, pci.data(), pci.size(), ordinal);
  std::ostringstream text;
  text << "name=" << properties.name << "\nmemory_bytes=" << properties.totalGlobalMem
       << "\ncount=" << count << "\nmultiprocessors=" << properties.multiProcessorCount
       << "\nl2_bytes=" << properties.l2CacheSize << "\npci_address=" << pci.data()
       << "\nhip_platform=" << vendor << "\nhip_runtime=" << runtime;
  if (properties.gcnArchName[0] != '\0') text << "\narchitecture=" << properties.gcnArchName;
  return text.str();
}

void open(std::int32_t ordinal) {
  int count = 0;
  if (const auto status = hipGetDeviceCount(&count); status != hipSuccess || count == 0) {
    throw std::runtime_error(std::string("no HIP GPU can be used: ") +
                             hipGetErrorString(status == hipSuccess ? hipErrorNoDevice : status));
  }
  if (ordinal >= count) {
    throw std::runtime_error("there is no hip:" + std::to_string(ordinal) +
                             "; this machine shows " + std::to_string(count) + " GPUs");
  }
  KVGATE_HIP(hipSetDevice, ordinal);
  KVGATE_HIP(hipFree, nullptr);  // NVIDIA's platform makes its context only now.
  if (gpu && gpu->ordinal == ordinal) return;
  gpu.emplace(ordinal).facts = describe(ordinal, count);
}

std::size_t free_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  return hipMemGetInfo(&free, &total) == hipSuccess ? free : 0;
}

void reserve(std::size_t bytes, void** begin) {
  hipDeviceptr_t reserved{};
  KVGATE_HIP(hipMemAddressReserve, &reserved, bytes, gpu->granule, hipDeviceptr_t{}, 0);
  *begin = reinterpret_cast<void*>(reserved);  // NOLINT(performance-no-int-to-ptr)
}

void release(void* begin, std::size_t bytes) {
  static_cast<void>(hipMemAddressFree(address(begin), bytes));
}

void map(void* begin, std::size_t bytes) {
  hipMemGenericAllocationHandle_t memory{};
  KVGATE_HIP(hipMemCreate, &memory, bytes, &gpu->memory, 0);
  const auto status = hipMemMap(address(begin), bytes, 0, memory, 0);
  if (status != hipSuccess) static_cast<void>(hipMemRelease(memory));
  check(status, "hipMemMap");
  gpu->mapped[begin] = memory;
}

void unmap(void* begin, std::size_t bytes) {
  static_cast<void>(hipMemUnmap(address(begin), bytes));
  if (const auto memory = gpu->mapped.extract(begin))
    static_cast<void>(hipMemRelease(memory.mapped()));
}

void protect(void* begin, std::size_t bytes, std::int32_t access) {
  constexpr std::array flags{hipMemAccessFlagsProtNone, hipMemAccessFlagsProtRead,
                             hipMemAccessFlagsProtReadWrite};
  hipMemAccessDesc rights{};
  rights.location = gpu->memory.location;
  rights.flags = flags.at(access);
  KVGATE_HIP(hipMemSetAccess, address(begin), bytes, &rights, 1);
}

void allocate_pinned(std::size_t bytes, void** data) {
  KVGATE_HIP(hipHostMalloc, data, bytes, hipHostMallocDefault);
}

void create_stream(void** stream) {
  hipStream_t made = nullptr;
  KVGATE_HIP(hipStreamCreateWithFlags, &made, hipStreamNonBlocking);
  *stream = made;
}

void copy(void* stream, void* to, const void* from, std::size_t bytes) {
  KVGATE_HIP(hipMemcpyAsync, to, from, bytes, hipMemcpyDefault, native(stream));
}

void fill(void* stream, void* to, std::size_t bytes, std::uint32_t word) {
  gpu->probes.fill(native(stream), to, bytes, word);
}

void read_through(void* stream, const void* data, std::size_t bytes) {
  gpu->probes.read(native(stream), data, bytes);
}

void stall(void* stream) {
  gpu->probes.spin(native(stream), std::int64_t{gpu->kilohertz} * stall_microseconds / 1000);
}

// ROCm 5.2 declares hipLaunchHostFunc, but does not have it. A callback cannot be captured.
void enqueue(void* stream, void (*task)(void*), void* argument) {
#if HIP_VERSION_MAJOR >= 6
  KVGATE_HIP(hipLaunchHostFunc, native(stream), task, argument);
#else
  using Call = std::pair<void (*)(void*), void*>;
  const auto run = [](hipStream_t /*stream*/, hipError_t /*status*/, void* held) {
    const std::unique_ptr<Call> call(static_cast<Call*>(held));
    call->first(call->second);
  };
  KVGATE_HIP(hipStreamAddCallback, native(stream), run, new Call(task, argument), 0);
#endif
}

void record_event(void* stream, void** event) {
  hipEvent_t made = nullptr;
  KVGATE_HIP(hipEventCreateWithFlags, &made, hipEventDisableTiming);
  *event = made;
  KVGATE_HIP(hipEventRecord, made, native(stream));
}

void wait_event(void* stream, void* event) {
  KVGATE_HIP(hipStreamWaitEvent, native(stream), static_cast<hipEvent_t>(event), 0);
}

void synchronize(void* stream) { KVGATE_HIP(hipStreamSynchronize, native(stream)); }

void begin_capture(void* stream) {
  KVGATE_HIP(hipStreamBeginCapture, native(stream), hipStreamCaptureModeGlobal);
}

void end_capture(void* stream, void** graph) {
  hipGraph_t recorded = nullptr;
  KVGATE_HIP(hipStreamEndCapture, native(stream), &recorded);
  hipGraphExec_t instance = nullptr;
  const auto status = hipGraphInstantiateWithFlags(&instance, recorded, 0);
  static_cast<void>(hipGraphDestroy(recorded));
  check(status, "hipGraphInstantiate");
  *graph = instance;
}

void launch_graph(void* stream, void* graph) {
  KVGATE_HIP(hipGraphLaunch, static_cast<hipGraphExec_t>(graph), native(stream));
}

// The caches are emptied by reading, which leaves no dirty lines for the kernel to write back. That
// also keeps the stream busy while the host queues the work.
void measure(void* stream, void (*launch)(void*), void* argument, double* microseconds) {
  if (gpu->eviction == nullptr) {
    KVGATE_HIP(hipMalloc, &gpu->eviction, eviction_bytes);
    fill(stream, gpu->eviction, eviction_bytes, 0x3c5ab7e1);
  }
  read_through(stream, gpu->eviction, eviction_bytes);
  KVGATE_HIP(hipEventRecord, gpu->start, native(stream));
  launch(argument);
  KVGATE_HIP(hipEventRecord, gpu->end, native(stream));
  KVGATE_HIP(hipDeviceSynchronize, );
  float milliseconds = 0;
  KVGATE_HIP(hipEventElapsedTime, &milliseconds, gpu->start, gpu->end);
  *microseconds = milliseconds * 1e3;
}

constexpr kvgate_device_plugin plugin{
    .size = sizeof plugin,
    .interface_version = KVGATE_DEVICE_INTERFACE_VERSION,
    .device_type = KVGATE_PLUGIN,
    .open = Guarded<open>::call,
    .last_error = [] { return last_error.c_str(); },
    .facts = [] { return gpu->facts.c_str(); },
    .readings = [] { return ""; },
    .free_bytes = free_bytes,
    .granule = [] { return gpu->granule; },
    .reserve = Guarded<reserve>::call,
    .release = release,
    .map = Guarded<map>::call,
    .unmap = unmap,
    .protect = Guarded<protect>::call,
    .allocate_pinned = Guarded<allocate_pinned>::call,
    .free_pinned = [](void* data) { static_cast<void>(hipHostFree(data)); },
    .create_stream = Guarded<create_stream>::call,
    .copy = Guarded<copy>::call,
    .fill = Guarded<fill>::call,
    .read_through = Guarded<read_through>::call,
    .enqueue = Guarded<enqueue>::call,
    .record_event = Guarded<record_event>::call,
    .wait_event = Guarded<wait_event>::call,
    .free_event =
        [](void* event) { static_cast<void>(hipEventDestroy(static_cast<hipEvent_t>(event))); },
    .synchronize = Guarded<synchronize>::call,
    .begin_capture = Guarded<begin_capture>::call,
    .end_capture = Guarded<end_capture>::call,
    .launch_graph = Guarded<launch_graph>::call,
    .free_graph =
        [](void* graph) {
          static_cast<void>(hipGraphExecDestroy(static_cast<hipGraphExec_t>(graph)));
        },
    .measure = Guarded<measure>::call,
    .platform = "hip",
    .torch_device = "cuda",
    .dlpack_device = dlpack_device,
    .stall = Guarded<stall>::call,
    .watch_faults = watch_fault_messages};

}  // namespace
}  // namespace kvgate::hip

const kvgate_device_plugin* kvgate_device() { return &kvgate::hip::plugin; }
