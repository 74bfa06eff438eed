#include "harness/devices/cuda/cuda_device.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <vector>

#include "harness/core/error.hpp"
#include "harness/core/scope_exit.hpp"
#include "harness/core/text.hpp"
#include "harness/devices/cuda/activity.hpp"
#include "harness/devices/cuda/cuda_soaker.hpp"
#include "harness/devices/cuda/matrix_rate.hpp"
#include "harness/devices/cuda/nvml.hpp"
#include "harness/devices/cuda/partition.hpp"
#include "harness/devices/cuda/probes.hpp"
#include "harness/devices/cuda/runtime.hpp"
#include "harness/devices/cuda/shared_memory.hpp"
#include "harness/devices/cuda/timers.hpp"
#include "harness/devices/cuda/virtual_memory.hpp"
#include "harness/devices/gpu_choice.hpp"

namespace kvgate::harness {
namespace {

using cuda::check;

constexpr Index stall_microseconds = 500;
constexpr Index head_start_microseconds = 20;
constexpr int rival_stream = Device::transfer_stream - 1;

cudaStream_t native(Stream stream) { return static_cast<cudaStream_t>(stream); }

cudaDeviceProp properties_of(int ordinal) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
  return properties;
}

std::string uuid_of(const cudaDeviceProp& properties) {
  // NVML and CUDA_VISIBLE_DEVICES know a MIG instance by this prefix.
  std::string text =
      std::string_view(properties.name).find(" MIG ") == std::string_view::npos ? "GPU" : "MIG";
  for (int i = 0; i < 16; ++i) {
    if (i == 0 || (i >= 4 && i <= 10 && i % 2 == 0)) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(properties.uuid.bytes[i]));
  }
  return text;
}

std::optional<int> gpu_holding(const void* data) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, data), "cudaPointerGetAttributes");
  return attributes.type == cudaMemoryTypeDevice ? std::optional(attributes.device) : std::nullopt;
}

std::string version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

class CudaDevice : public Device {
 public:
  CudaDevice(std::vector<int> ordinals, int visible)
      : ordinals_(std::move(ordinals)),
        visible_(visible),
        properties_(properties_of(ordinals_.front())) {
    CudaDevice::set_current(0);
    granule_ = cuda::granule(ordinals_.front());
  }

  kvgate_device_type type() const override { return KVGATE_CUDA; }

  Facts facts() const override {
    int driver = 0;
    check(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
    auto facts = nvml().facts();
    facts.insert(
        {{"name", properties_.name},
         {"uuid", uuid_of(properties_)},
         {"pci_address", fmt::format("{:04x}:{:02x}:{:02x}.0", properties_.pciDomainID,
                                     properties_.pciBusID, properties_.pciDeviceID)},
         {"compute_capability", fmt::format("{}.{}", properties_.major, properties_.minor)},
         {"multiprocessors", Index{properties_.multiProcessorCount}},
         {"memory_bytes", static_cast<Index>(properties_.totalGlobalMem)},
         {"l2_bytes", Index{properties_.l2CacheSize}},
         {"driver_cuda", version_text(driver)},
         {"toolkit", version_text(CUDART_VERSION)},
         {"count", Index{physical_count()}}});
    std::vector<std::string> uuids;
    uuids.reserve(ordinals_.size());
    for (const int ordinal : ordinals_) uuids.push_back(uuid_of(properties_of(ordinal)));
    if (visible_ > 1) facts.insert({{"uuids", join(uuids, ",")}, {"visible", Index{visible_}}});
    int mode = 0;
    check(cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, ordinals_.front()),
          "cudaDeviceGetAttribute");
    if (mode == cudaComputeModeExclusiveProcess) facts["compute_mode"] = "exclusive";
    return facts;
  }
  Facts readings() const override { return nvml().readings(); }
  Facts health() const override { return nvml().health(); }
  Index free_bytes() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    return static_cast<Index>(free);
  }

  int physical_count() const override { return static_cast<int>(ordinals_.size()); }
  int current() const override { return current_; }
  void set_current(int device) override {
    check(cudaSetDevice(ordinal_of(device)), "cudaSetDevice");
    in_use_.insert(ordinal_of(device));
    current_ = device;
  }

  Index granule() const override { return granule_; }
  std::byte* reserve(Index bytes) override { return cuda::reserve(bytes, granule_); }
  void release(std::byte* begin, Index bytes) noexcept override { cuda::release(begin, bytes); }
  void map(const Span& span) override { cuda::map(span, ordinal_of(span.device)); }
  void unmap(const Span& span) noexcept override { cuda::unmap(span); }
  void protect(const Span& span, Access access) override {
    cuda::protect(span, ordinal_of(span.device), access);
  }
  std::shared_ptr<std::byte> writable_alias(const Span& span) override {
    return cuda::writable_alias(span, ordinal_of(span.device), granule_);
  }
  std::shared_ptr<std::byte> allocate_pinned(Index bytes) override {
    void* data = nullptr;
    check(cudaHostAlloc(&data, bytes, cudaHostAllocPortable), "cudaHostAlloc");
    return {static_cast<std::byte*>(data), cudaFreeHost};
  }
  std::shared_ptr<void> pin(std::byte* host, Index bytes) override {
    return cuda::pin(host, bytes);
  }
  SharedMemory allocate_shared(Index bytes) override {
    set_current(0);
    return cuda::allocate_shared(bytes);
  }
  std::shared_ptr<std::byte> open_shared(const std::string& handle, Index /*bytes*/) override {
    set_current(0);
    return cuda::open_shared(handle);
  }

  Stream stream(int device, int index) override {
    auto& stream = streams_[{device, index}];
    if (stream == nullptr) {
      on_device(device, [&] {
        check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
      });
    }
    return stream;
  }
  std::optional<Partition> partition(int multiprocessors) override {
    const auto [known, fresh] = partitions_.try_emplace(multiprocessors);
    if (fresh) known->second = cuda::make_partition(ordinals_.front(), multiprocessors);
    return known->second;
  }
  void copy(Stream stream, void* to, const void* from, Index bytes) override {
    // Each GPU is given access to its own mappings alone, and only a peer copy needs no more.
    const auto target = ordinals_.size() > 1 ? gpu_holding(to) : std::nullopt;
    const auto source = target ? gpu_holding(from) : std::nullopt;
    if (target && source && source != target) {
      return check(cudaMemcpyPeerAsync(to, *target, from, *source, bytes, native(stream)),
                   "cudaMemcpyPeerAsync");
    }
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, native(stream)), "cudaMemcpyAsync");
  }
  void fill(Stream stream, std::byte* to, Index bytes, std::uint32_t word) override {
    if (bytes > 0) on_device_of(stream, [&] { cuda::fill(native(stream), to, bytes, word); });
  }
  void enqueue(Stream stream, Task task) override {
    const auto call = [](void* held) { (*static_cast<Task*>(held))(); };
    check(cudaLaunchHostFunc(native(stream), call, &tasks_.emplace_back(std::move(task))),
          "cudaLaunchHostFunc");
  }
  Event record(Stream stream) override {
    auto& event = events_.emplace_back();
    on_device_of(stream, [&] {
      check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate");
    });
    check(cudaEventRecord(event, native(stream)), "cudaEventRecord");
    return event;
  }
  void wait(Stream stream, Event event) override {
    check(cudaStreamWaitEvent(native(stream), static_cast<cudaEvent_t>(event)),
          "cudaStreamWaitEvent");
  }
  void synchronize(Stream stream) override {
    check(cudaStreamSynchronize(native(stream)), "cudaStreamSynchronize");
  }
  void synchronize_all() override {
    for (const int ordinal : in_use_) {
      check(cudaSetDevice(ordinal), "cudaSetDevice");
      check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
    }
    set_current(current_);
  }
  void forget_events() override {
    for (auto* event : std::exchange(events_, {})) cudaEventDestroy(event);
    tasks_.clear();
  }

  Task capture(Stream stream, const Task& launch) override {
    cudaGraph_t graph = nullptr;
    const ScopeExit destroy([&] { cudaGraphDestroy(graph), cudaGetLastError(); });
    check(cudaStreamBeginCapture(native(stream), cudaStreamCaptureModeGlobal),
          "cudaStreamBeginCapture");
    try {
      launch();
    } catch (...) {
      cudaStreamEndCapture(native(stream), &graph);
      throw;
    }
    if (const auto status = cudaStreamEndCapture(native(stream), &graph); status != cudaSuccess) {
      throw Failure({"not_capturable", "",
                     fmt::format("graph capture failed: {}", cudaGetErrorString(status))});
    }
    cudaGraphExec_t instance = nullptr;
    check(cudaGraphInstantiate(&instance, graph), "cudaGraphInstantiate");
    return [held = std::shared_ptr<CUgraphExec_st>(instance, cudaGraphExecDestroy), stream] {
      check(cudaGraphLaunch(held.get(), native(stream)), "cudaGraphLaunch");
    };
  }

  void poison_on_chip(Stream stream, std::uint32_t word) override {
    on_device_of(stream, [&] { cuda::fill_shared_memory(native(stream), word); });
  }
  void stall(Stream stream) override {
    on_device_of(stream, [&] { cuda::spin(native(stream), stall_microseconds); });
  }
  void crowd(Stream crowded, Index microseconds) override {
    on_device_of(crowded, [&] {
      // Both streams wait for the host, or the rival could be done before the work is queued.
      auto* const rival = stream(current_, rival_stream);
      cuda::spin(native(crowded), stall_microseconds + microseconds);
      wait(rival, record(crowded));
      cuda::occupy(native(rival), stall_microseconds);
      cuda::spin(native(crowded), head_start_microseconds);
    });
  }
  void copy_late(Stream stream, const std::vector<Copy>& copies) override {
    on_device_of(stream, [&] { cuda::copy_late(native(stream), copies, stall_microseconds); });
  }

  std::optional<std::vector<DeviceLaunch>> watch(const Task& work) override {
    return cuda::watch_launches(work);
  }

  std::unique_ptr<Timer> make_timer() override { return cuda::make_timer(properties_.l2CacheSize); }
  void read_through(Stream stream, const std::byte* data, Index bytes) override {
    cuda::read_through(native(stream), data, bytes);
  }
  std::optional<double> matrix_rate() override { return cuda::measure_matrix_rate(); }
  std::optional<double> fp8_matrix_rate() override { return cuda::measure_fp8_matrix_rate(); }
  std::unique_ptr<Soaker> make_soaker() override { return cuda::make_soaker(); }

 private:
  int ordinal_of(int device) const { return ordinals_[std::max(device, 0) % ordinals_.size()]; }

  void on_device(int device, const Task& work) {
    const int before = current_;
    set_current(device);
    work();
    set_current(before);
  }
  void on_device_of(Stream stream, const Task& work) {
    const auto found = std::ranges::find(streams_, stream, &decltype(streams_)::value_type::second);
    on_device(found == streams_.end() ? current_ : found->first.first, work);
  }

  // Slow to start, and most workers never ask.
  const cuda::Nvml& nvml() const {
    if (!nvml_) nvml_.emplace(uuid_of(properties_));
    return *nvml_;
  }

  std::vector<int> ordinals_;
  int visible_;
  cudaDeviceProp properties_;
  mutable std::optional<cuda::Nvml> nvml_;
  Index granule_ = 0;
  int current_ = 0;
  std::set<int> in_use_;
  std::map<std::pair<int, int>, cudaStream_t> streams_;
  std::map<int, std::optional<Partition>> partitions_;
  std::vector<cudaEvent_t> events_;
  std::deque<Task> tasks_;  // Kept to the end of the case, since a graph may run them again.
};

}  // namespace

std::unique_ptr<Device> open_cuda_device(std::optional<int> ordinal) {
  int count = 0;
  if (const auto status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    const bool installed = status != cudaErrorStubLibrary && SharedLibrary({"libcuda.so.1"});
    throw_no_gpu(
        fmt::format("no CUDA GPU can be used: {}",
                    installed ? cudaGetErrorString(status) : "no NVIDIA driver is installed"),
        !installed || status == cudaErrorNoDevice);
  }
  if (ordinal.value_or(0) >= count) {
    throw NoDevice("there is no cuda:{}; this machine shows {} GPUs", ordinal.value_or(0), count);
  }
  if (ordinal) return std::make_unique<CudaDevice>(std::vector{*ordinal}, count);
  std::vector<std::string> models(count);
  for (int i = 0; i < count && count > 1; ++i) {
    cudaDeviceProp properties{};
    if (cudaGetDeviceProperties(&properties, i) == cudaSuccess) models[i] = properties.name;
  }
  const auto open = [](int i) { check(cudaSetDevice(i), "cudaSetDevice"); };
  return std::make_unique<CudaDevice>(choose_gpus(models, open), count);
}

}  // namespace kvgate::harness
