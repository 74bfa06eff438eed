#include "harness/launch/host_services.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "harness/core/error.hpp"

namespace kvgate::harness {
namespace {

// The harness gives calls the streams below this one.
constexpr int first_side_stream = 16;
// They outlast the host's part of a call in Python.
constexpr int stalls_of_own_stream = 100;

[[noreturn]] void misuse(const std::string& what) {
  throw Failure({"interface_misuse", what, "the kernel " + what});
}

void require_device(int device) {
  if (device < 0 || device >= Device::max_logical_devices) {
    misuse("named a device that does not exist");
  }
}

}  // namespace

template <auto method, class Result, class... Args>
Result HostServices::serve(void* context, Args... args) {
  auto& self = *static_cast<HostServices*>(context);
  constexpr bool gives_status = std::is_same_v<Result, std::int32_t>;
  try {
    if constexpr (gives_status) {
      (self.*method)(args...);
      return KVGATE_OK;
    } else {
      return (self.*method)(args...);
    }
  } catch (...) {
    if (!self.pending_) self.pending_ = std::current_exception();
    if constexpr (gives_status) return KVGATE_FAILED;
    return Result();
  }
}

HostServices::HostServices(Device& device, Arena& arena)
    : device_(device),
      arena_(arena),
      table_{.size = sizeof(kvgate_host),
             .context = this,
             .allocate = serve<&HostServices::allocate>,
             .free = serve<&HostServices::free>,
             .copy = serve<&HostServices::copy>,
             .current_device =
                 [](void* self) { return static_cast<HostServices*>(self)->device_.current(); },
             .set_current_device = serve<&HostServices::set_current>,
             .side_stream = serve<&HostServices::side_stream>,
             .enqueue = serve<&HostServices::enqueue>,
             .record_event = serve<&HostServices::record>,
             .wait_event = serve<&HostServices::wait>,
             .synchronize = serve<&HostServices::synchronize>,
             .return_output = serve<&HostServices::return_output>} {}

void HostServices::rethrow() {
  if (pending_) std::rethrow_exception(std::exchange(pending_, nullptr));
}

std::map<std::string, kvgate_tensor> HostServices::take_returned() {
  return std::exchange(returned_, {});
}

void HostServices::check_canaries() const {
  // This memory outlives the case, so all damage is found now and none is left for the next one.
  std::exception_ptr first;
  for (const auto& [data, allocation] : on_devices_) {
    try {
      allocation->check_canaries();
    } catch (const Failure&) {
      if (!first) first = std::current_exception();
    }
  }
  if (first) std::rethrow_exception(first);
}

void HostServices::watch_order(bool on) {
  host_names_.clear();
  if (!on) return order_.reset();
  order_.emplace([this](const void* pointer) -> StreamOrder::Place {
    if (const auto held = arena_.find(pointer))
      return {held->request().name, held->request().device};
    if (const auto side = side_streams_.find(pointer); side != side_streams_.end())
      return {"", side->second};
    const auto named = host_names_.find(pointer);
    return {named != host_names_.end() ? named->second : "host memory", KVGATE_HOST_MEMORY};
  });
}

void HostServices::name_host_data(const void* data, const std::string& name) {
  if (order_) host_names_[data] = name;
}

void* HostServices::record(void* stream) {
  auto* const event = device_.record(stream);
  if (order_) order_->record(stream, event);
  return event;
}

void HostServices::wait(void* stream, void* event) {
  device_.wait(stream, event);
  if (order_) order_->wait(stream, event);
}

void HostServices::synchronize(void* stream) {
  device_.synchronize(stream);
  if (order_) order_->synchronize(stream);
}

void HostServices::synchronize_all() {
  device_.synchronize_all();
  if (order_) order_->synchronize_all();
}

void* HostServices::allocate(std::int32_t device, std::size_t bytes) {
  const auto size = static_cast<Index>(std::max<std::size_t>(bytes, 1));
  if (device == KVGATE_HOST_MEMORY) {
    const auto memory = device_.allocate_pinned(size);
    repeat_word(memory.get(), size, nan_word);
    return on_host_.emplace(memory.get(), memory).first->first;
  }
  require_device(device);
  const auto memory =
      arena_.allocate({.name = kernel_memory, .bytes = size, .device = device, .fill = nan_word});
  return on_devices_.emplace(memory->data(), memory).first->first;
}

void HostServices::free(void* data) {
  if (data == nullptr) return;
  synchronize_all();
  if (on_host_.erase(data) > 0) return;
  auto held = on_devices_.extract(data);
  if (!held) misuse("freed memory that it did not hold");
  held.mapped()->check_canaries();
  arena_.retire(std::move(held.mapped()));
}

void HostServices::copy(void* stream, void* to, const void* from, std::size_t bytes) {
  if (order_) order_->copy(stream, to, from, static_cast<Index>(bytes));
  if (delays_ && side_streams_.contains(stream)) device_.stall(stream);
  std::vector<std::shared_ptr<Allocation>> foreign;
  for (const auto& allocation : {arena_.find(to), arena_.find(from)}) {
    if (allocation && allocation->revoked()) foreign.push_back(allocation);
  }
  // A copy is the right way to reach another device, so its memory opens for the copy alone.
  if (!foreign.empty()) device_.synchronize(stream);
  for (const auto& allocation : foreign) allocation->set_revoked(false);
  device_.copy(stream, to, from, static_cast<Index>(bytes));
  if (!foreign.empty()) device_.synchronize(stream);
  for (const auto& allocation : foreign) allocation->set_revoked(true);
}

void HostServices::set_current(std::int32_t device) {
  require_device(device);
  device_.set_current(device);
}

void* HostServices::side_stream(std::int32_t device, std::int32_t index) {
  require_device(device);
  if (index < 0 || index > 1024) misuse("asked for a side stream outside 0 to 1024");
  auto* const stream = device_.stream(device, first_side_stream + index);
  side_streams_[stream] = device;
  if (delays_) device_.stall(stream);
  return stream;
}

void HostServices::delay_side_streams(bool delay) {
  delays_ = delay;
  held_back_.clear();
}

bool HostServices::enter_stream(const kvgate_host& host, void* stream) {
  return serve<&HostServices::hold_back, bool>(host.context, stream);
}

bool HostServices::hold_back(void* stream) {
  has_own_streams_ = true;
  if (delays_ && held_back_.insert(stream).second) {
    for (int i = 0; i < stalls_of_own_stream; ++i) device_.stall(stream);
  }
  return delays_;
}

void HostServices::enqueue(void* stream, void (*task)(void*), void (*release)(void*),
                           void* argument) {
  ++tasks_queued_;
  const std::shared_ptr<void> held(argument, release != nullptr ? release : [](void*) {});
  // On cpu this is the launch, and as in CUDA it needs the stream's device to be current.
  const int current = device_.current();
  const int launching = arena_.isolated().value_or(current);
  if (device_.type() == KVGATE_CPU && launching != current && !side_streams_.contains(stream)) {
    throw Failure({"wrong_device", "the current device",
                   fmt::format("wrong device: work for device {} was queued with device {} current",
                               launching, current)});
  }
  device_.enqueue(stream, [task, held] { task(held.get()); });
}

void HostServices::return_output(const kvgate_tensor* tensor) {
  if (tensor == nullptr || tensor->size < sizeof(kvgate_tensor) || tensor->name == nullptr) {
    misuse("returned an output with no name or size");
  }
  auto& kept = returned_[tensor->name] = *tensor;
  kept.name = nullptr;
}

}  // namespace kvgate::harness
