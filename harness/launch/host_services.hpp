// The harness's side of kvgate_host.
#pragma once

#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "harness/devices/memory/arena.hpp"
#include "harness/launch/stream_order.hpp"

namespace kvgate::harness {

class HostServices {
 public:
  // What findings call all the memory that a kernel allocates.
  static constexpr const char* kernel_memory = "kernel_memory";

  HostServices(Device& device, Arena& arena);
  HostServices(const HostServices&) = delete;
  HostServices& operator=(const HostServices&) = delete;

  const kvgate_host* table() const { return &table_; }

  // An exception cannot pass through a kernel, so the first that a service met waits here.
  void rethrow();
  // The outputs that the kernel has returned since the last call, by name.
  std::map<std::string, kvgate_tensor> take_returned();
  // Of the memory that the kernel holds. Throws Failure.
  void check_canaries() const;

  // While order is watched, the harness too must order streams through the functions below.
  void watch_order(bool on);
  std::optional<StreamOrder>& order() { return order_; }
  void name_host_data(const void* data, const std::string& name);
  void* record(void* stream);
  void wait(void* stream, void* event);
  void synchronize(void* stream);
  void synchronize_all();

  // How many tasks the kernel has queued so far.
  Index tasks_queued() const { return tasks_queued_; }
  // Whether it has ever asked for one.
  bool has_side_streams() const { return !side_streams_.empty(); }
  // Whether a side stream is stalled when the kernel asks for it, and before each copy on it.
  void delay_side_streams(bool delay);
  // kvgate_enter_stream, and whether the kernel has ever called it.
  static bool enter_stream(const kvgate_host& host, void* stream);
  bool has_own_streams() const { return has_own_streams_; }

 private:
  template <auto method, class Result, class... Args>
  static Result serve(void* context, Args... args);

  void* allocate(std::int32_t device, std::size_t bytes);
  void free(void* data);
  void copy(void* stream, void* to, const void* from, std::size_t bytes);
  void set_current(std::int32_t device);
  void* side_stream(std::int32_t device, std::int32_t index);
  bool hold_back(void* stream);
  void enqueue(void* stream, void (*task)(void*), void (*release)(void*), void* argument);
  void return_output(const kvgate_tensor* tensor);

  Device& device_;
  Arena& arena_;
  kvgate_host table_;
  std::map<void*, std::shared_ptr<Allocation>> on_devices_;
  std::map<void*, std::shared_ptr<std::byte>> on_host_;
  std::map<std::string, kvgate_tensor> returned_;
  std::exception_ptr pending_;
  std::optional<StreamOrder> order_;
  std::map<const void*, std::string> host_names_;
  std::map<const void*, int> side_streams_;  // With their devices.
  bool delays_ = false;
  bool has_own_streams_ = false;
  std::set<const void*> held_back_;
  Index tasks_queued_ = 0;
};

}  // namespace kvgate::harness
