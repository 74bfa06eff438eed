#include "harness/devices/plugin/plugin_device.hpp"

#include <cstddef>
#include <cstring>
#include <deque>
#include <exception>
#include <filesystem>
#include <map>
#include <vector>

#include "harness/core/error.hpp"
#include "harness/core/files.hpp"
#include "harness/core/shared_library.hpp"
#include "harness/core/text.hpp"
#include "harness/devices/plugin/fatal_fault.hpp"
#include "kvgate/device.h"

namespace kvgate::harness {
namespace {

using Plugin = kvgate_device_plugin;

template <class... Functions>
bool all_set(Functions... functions) {
  return ((functions != nullptr) && ...);
}

// What the first release of the interface had.
constexpr std::size_t required_bytes = offsetof(Plugin, measure) + sizeof(Plugin::measure);

SharedLibrary load_library(const std::string& path) {
  if (path != hip_plugin) {
    SharedLibrary library({path});
    if (!library) throw BadInput("--device: {}", library.error());
    return library;
  }
  const auto file = prefix_folder() / "lib/kvgate/devices/hip.so";
  if (!std::filesystem::exists(file)) {
    throw CannotRun("this kvgate was built without HIP; build it again with ROCm in ROCM_PATH");
  }
  SharedLibrary library({file});
  if (!library) throw CannotRun("no HIP GPU can be used: {}", library.error());
  return library;
}

// What an older plug-in lacks is null.
Plugin load(const std::string& path) {
  const SharedLibrary library = load_library(path);
  auto* entry = library.find<decltype(kvgate_device)>("kvgate_device");
  const auto* p = entry != nullptr ? entry() : nullptr;
  if (p == nullptr) throw BadInput("{} is no device plug-in: see kvgate/device.h", path);
  if (p->interface_version != KVGATE_DEVICE_INTERFACE_VERSION || p->size < required_bytes) {
    throw BadInput("{} has version {} of the device interface; this kvgate has {}", path,
                   p->interface_version, KVGATE_DEVICE_INTERFACE_VERSION);
  }
  if (p->device_type != KVGATE_CPU && p->device_type != KVGATE_PLUGIN) {
    throw BadInput("{}: `device_type` must be KVGATE_PLUGIN or KVGATE_CPU", path);
  }
  if (!all_set(p->open, p->last_error, p->facts, p->readings, p->free_bytes, p->granule, p->reserve,
               p->release, p->map, p->unmap, p->protect, p->allocate_pinned, p->free_pinned,
               p->create_stream, p->copy, p->fill, p->read_through, p->enqueue, p->record_event,
               p->wait_event, p->free_event, p->synchronize, p->begin_capture, p->end_capture,
               p->launch_graph, p->free_graph, p->measure)) {
    throw BadInput("{} leaves a function of kvgate_device_plugin null", path);
  }
  Plugin plugin{};
  std::memcpy(&plugin, p, std::min(p->size, sizeof plugin));
  return plugin;
}

Facts parse_facts(const char* lines) {
  Facts facts;
  for (const auto& line : split(lines != nullptr ? lines : "", '\n')) {
    const auto equals = line.find('=');
    if (equals == std::string::npos) continue;
    const auto value = line.substr(equals + 1);
    const auto key = line.substr(0, equals);
    const auto number = key == "name" ? std::nullopt : parse_integer(value);
    facts[key] = number ? Scalar(*number) : Scalar(value);
  }
  return facts;
}

// All logical devices lie on the one that the plug-in opened.
class PluginDevice : public Device {
 public:
  PluginDevice(const Plugin& plugin, int ordinal) : plugin_(plugin) {
    check(plugin.open(ordinal));
    if (plugin.watch_faults != nullptr) plugin.watch_faults(end_process, nullptr);
  }

  kvgate_device_type type() const override {
    return static_cast<kvgate_device_type>(plugin_.device_type);
  }
  Facts facts() const override {
    auto facts = parse_facts(plugin_.facts());
    if (!facts.contains("name") || !facts.contains("memory_bytes") ||
        !std::holds_alternative<Index>(facts["memory_bytes"])) {
      throw CannotRun("the device plug-in's facts lack name or memory_bytes");
    }
    if (plugin_.platform != nullptr) facts["platform"] = plugin_.platform;
    if (plugin_.torch_device != nullptr) facts["torch_device"] = plugin_.torch_device;
    if (plugin_.dlpack_device != 0) facts["dlpack_device"] = Index{plugin_.dlpack_device};
    return facts;
  }
  Facts readings() const override { return parse_facts(plugin_.readings()); }
  Index free_bytes() const override { return static_cast<Index>(plugin_.free_bytes()); }

  int current() const override { return current_; }
  void set_current(int device) override { current_ = device; }

  Index granule() const override { return static_cast<Index>(plugin_.granule()); }
  std::byte* reserve(Index bytes) override {
    void* begin = nullptr;
    check(plugin_.reserve(bytes, &begin));
    return static_cast<std::byte*>(begin);
  }
  void release(std::byte* begin, Index bytes) noexcept override { plugin_.release(begin, bytes); }
  void map(const Span& span) override { check(plugin_.map(span.begin, span.bytes)); }
  void unmap(const Span& span) noexcept override { plugin_.unmap(span.begin, span.bytes); }
  void protect(const Span& span, Access access) override {
    const auto rights = access == Access::write ? KVGATE_READ_WRITE : KVGATE_READ;
    check(plugin_.protect(span.begin, span.bytes,
                          access == Access::none ? KVGATE_NO_ACCESS : rights));
  }
  std::shared_ptr<std::byte> allocate_pinned(Index bytes) override {
    void* data = nullptr;
    check(plugin_.allocate_pinned(bytes, &data));
    return {static_cast<std::byte*>(data), plugin_.free_pinned};
  }

  Stream stream(int device, int index) override {
    auto& stream = streams_[{device, index}];
    if (stream == nullptr) check(plugin_.create_stream(&stream));
    return stream;
  }
  void copy(Stream stream, void* to, const void* from, Index bytes) override {
    check(plugin_.copy(stream, to, from, bytes));
  }
  void fill(Stream stream, std::byte* to, Index bytes, std::uint32_t word) override {
    check(plugin_.fill(stream, to, bytes, word));
  }
  void read_through(Stream stream, const std::byte* data, Index bytes) override {
    check(plugin_.read_through(stream, data, bytes));
  }
  void enqueue(Stream stream, Task task) override {
    check(plugin_.enqueue(stream, run_task, &tasks_.emplace_back(contained(std::move(task)))));
  }
  Event record(Stream stream) override {
    Event event = nullptr;
    check(plugin_.record_event(stream, &event));
    return events_.emplace_back(event);
  }
  void wait(Stream stream, Event event) override { check(plugin_.wait_event(stream, event)); }
  void synchronize(Stream stream) override {
    check(plugin_.synchronize(stream));
    rethrow();
  }
  void synchronize_all() override {
    for (const auto& entry : streams_) synchronize(entry.second);
  }
  void forget_events() override {
    for (auto* event : std::exchange(events_, {})) plugin_.free_event(event);
    tasks_.clear();
  }
  Task capture(Stream stream, const Task& launch) override {
    check(plugin_.begin_capture(stream));
    contained(launch)();
    void* graph = nullptr;
    const auto status = plugin_.end_capture(stream, &graph);
    const std::shared_ptr<void> held(graph, [free = plugin_.free_graph](void* made) {
      if (made != nullptr) free(made);
    });
    rethrow();
    check(status);
    return [this, stream, held] { check(plugin_.launch_graph(stream, held.get())); };
  }

  void stall(Stream stream) override {
    if (plugin_.stall != nullptr) check(plugin_.stall(stream));
  }

  std::unique_ptr<Timer> make_timer() override { return std::make_unique<PluginTimer>(*this); }

 private:
  class PluginTimer : public Timer {
   public:
    explicit PluginTimer(PluginDevice& device) : device_(device) {}
    std::string name() const override { return "plug-in"; }
    double measure(Stream stream, const Task& launch) override {
      auto task = device_.contained(launch);
      double microseconds = 0;
      device_.check(device_.plugin_.measure(stream, run_task, &task, &microseconds));
      device_.rethrow();
      return microseconds;
    }

   private:
    PluginDevice& device_;
  };

  static void end_process(void* /*context*/, const kvgate_fault* fault) {
    report_fatal_fault({fault->address, fault->exact != 0, fault->hardware != 0,
                        fault->reason != nullptr ? fault->reason : "no reason given"});
  }

  static void run_task(void* task) { (*static_cast<Task*>(task))(); }

  // No exception may pass through the plug-in's frames: it waits for the next rethrow.
  Task contained(Task task) {
    return [this, task = std::move(task)] {
      try {
        task();
      } catch (...) {
        thrown_ = std::current_exception();
      }
    };
  }
  void rethrow() {
    if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
  }
  void check(std::int32_t status) const {
    if (status == KVGATE_DEVICE_OK) return;
    const char* said = plugin_.last_error();
    const std::string why = said != nullptr ? said : "no reason given";
    if (status == KVGATE_DEVICE_LOST) throw DeviceFault("{}", why);
    throw CannotRun("{}: {}", plugin_.platform != nullptr ? plugin_.platform : "device plug-in",
                    why);
  }

  const Plugin plugin_;
  int current_ = 0;
  std::map<std::pair<int, int>, Stream> streams_;
  std::vector<Event> events_;
  std::deque<Task> tasks_;  // Kept to the end of the case, since a graph may run them again.
  std::exception_ptr thrown_;
};

}  // namespace

kvgate_device_type plugin_device_type(const std::string& path) {
  return static_cast<kvgate_device_type>(load(path).device_type);
}

std::unique_ptr<Device> open_plugin_device(const std::string& path, int ordinal) {
  return std::make_unique<PluginDevice>(load(path), ordinal);
}

}  // namespace kvgate::harness
