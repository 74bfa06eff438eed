// kernel.h for C++17 and later. A kernel is a class:
//
//   struct Mine {
//     static constexpr kvgate::Info info{"mine", "paged_attention", KVGATE_CUDA, "lse"};
//     explicit Mine(const kvgate::Setup&);       // optional
//     kvgate::Needs query(const kvgate::Call&);  // optional
//     void plan(const kvgate::Call&);            // optional
//     void run(const kvgate::Call&);
//   };
//   KVGATE_REGISTER(Mine);
//
// Any of these may throw Unsupported, Refusal or another std::exception.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "kvgate/kernel.h"

// Keeps each library's list of kernels to itself, however it is compiled.
#define KVGATE_LOCAL __attribute__((visibility("hidden")))

namespace kvgate {

// A valid call that this kernel does not implement.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// An invalid argument.
struct Refusal : std::runtime_error {
  Refusal(std::string_view name, const std::string& why)
      : std::runtime_error(std::string(name) + ": " + why), argument(name) {}
  std::string argument;
};

struct Info {
  const char* name;
  const char* op;
  kvgate_device_type device_type;
  const char* features = "";
  const char* declaration = "";
  const char* version = nullptr;
};

struct Needs {
  std::size_t workspace_bytes = 0;
  std::string declaration = {};  // What differs from Info::declaration, for this call.
};

namespace detail {

inline std::vector<std::string_view> split_list(std::string_view list) {
  std::vector<std::string_view> items;
  while (!list.empty()) {
    const auto comma = list.find(',');
    items.push_back(list.substr(0, comma));
    list = comma == std::string_view::npos ? std::string_view() : list.substr(comma + 1);
  }
  return items;
}

}  // namespace detail

class Tensor {
 public:
  explicit Tensor(const kvgate_tensor& raw) : raw_(&raw) {}

  const kvgate_tensor& raw() const { return *raw_; }
  std::string_view name() const { return raw_->name; }
  kvgate_dtype dtype() const { return static_cast<kvgate_dtype>(raw_->dtype); }
  int device() const { return raw_->device; }
  int rank() const { return raw_->rank; }
  // A negative axis counts from the last.
  std::int64_t shape(int axis) const { return raw_->shape[axis < 0 ? axis + rank() : axis]; }
  std::int64_t stride(int axis) const { return raw_->strides[axis < 0 ? axis + rank() : axis]; }

  template <class T = void>
  T* data() const {
    return static_cast<T*>(raw_->data);
  }
  template <class T>
  const T* host_data() const {
    return static_cast<const T*>(raw_->host_data);
  }

 private:
  const kvgate_tensor* raw_;
};

// The services of kvgate_host; a failure throws. May be kept for as long as the kernel lives.
class Host {
 public:
  explicit Host(const kvgate_host& raw) : raw_(&raw) {}

  void* allocate(int device, std::size_t bytes) const {
    void* data = raw_->allocate(raw_->context, device, bytes);
    check(data != nullptr ? KVGATE_OK : KVGATE_FAILED, "allocate");
    return data;
  }
  void free(void* data) const { raw_->free(raw_->context, data); }
  void copy(void* stream, void* to, const void* from, std::size_t bytes) const {
    check(raw_->copy(raw_->context, stream, to, from, bytes), "copy");
  }
  int current_device() const { return raw_->current_device(raw_->context); }
  void set_current_device(int device) const {
    check(raw_->set_current_device(raw_->context, device), "set_current_device");
  }
  void* side_stream(int device, int index = 0) const {
    return raw_->side_stream(raw_->context, device, index);
  }
  // The task runs later, so it must capture by value.
  template <class Task>
  void enqueue(void* stream, Task task) const {
    check(raw_->enqueue(
              raw_->context, stream, [](void* held) { (*static_cast<Task*>(held))(); },
              [](void* held) { delete static_cast<Task*>(held); }, new Task(std::move(task))),
          "enqueue");
  }
  void* record_event(void* stream) const { return raw_->record_event(raw_->context, stream); }
  void wait_event(void* stream, void* event) const {
    check(raw_->wait_event(raw_->context, stream, event), "wait_event");
  }
  void synchronize(void* stream) const {
    check(raw_->synchronize(raw_->context, stream), "synchronize");
  }
  void return_output(const kvgate_tensor& tensor) const {
    check(raw_->return_output(raw_->context, &tensor), "return_output");
  }

 private:
  static void check(int status, const char* service) {
    if (status != KVGATE_OK) throw std::runtime_error(std::string(service) + " failed");
  }

  const kvgate_host* raw_;
};

class Call {
 public:
  explicit Call(const kvgate_call& raw) : raw_(&raw) {}

  std::string_view op() const { return raw_->op; }
  Host host() const { return Host(*raw_->host); }
  void* workspace() const { return raw_->workspace; }
  std::size_t workspace_bytes() const { return raw_->workspace_bytes; }
  template <class Stream = void*>
  Stream stream() const {
    return static_cast<Stream>(raw_->stream);
  }

  bool uses(std::string_view feature) const {
    for (const auto used : detail::split_list(raw_->features)) {
      if (used == feature) return true;
    }
    return false;
  }

  std::vector<Tensor> tensors() const {
    std::vector<Tensor> all;
    all.reserve(raw_->tensor_count);
    for (std::size_t i = 0; i < raw_->tensor_count; ++i) all.emplace_back(*raw_->tensors[i]);
    return all;
  }
  std::optional<Tensor> find(std::string_view name) const {
    for (const auto& tensor : tensors()) {
      if (tensor.name() == name) return tensor;
    }
    return std::nullopt;
  }
  Tensor tensor(std::string_view name) const {
    if (const auto found = find(name)) return *found;
    throw Refusal(name, "this tensor is missing");
  }

  // Without a fallback, a scalar that the call lacks is refused.
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback = {}) const {
    const auto* found = scalar(name, KVGATE_INTEGER, fallback.has_value());
    return found != nullptr ? found->integer : *fallback;
  }
  double real(std::string_view name, std::optional<double> fallback = {}) const {
    const auto* found = scalar(name, KVGATE_REAL, fallback.has_value());
    return found != nullptr ? found->real : *fallback;
  }
  std::string_view text(std::string_view name) const {
    return scalar(name, KVGATE_TEXT, false)->text;
  }

 private:
  const kvgate_scalar* scalar(std::string_view name, int type, bool optional) const {
    for (std::size_t i = 0; i < raw_->scalar_count; ++i) {
      if (raw_->scalars[i]->name != name) continue;
      if (raw_->scalars[i]->type != type) throw Refusal(name, "this scalar has another type");
      return raw_->scalars[i];
    }
    if (!optional) throw Refusal(name, "this scalar is missing");
    return nullptr;
  }

  const kvgate_call* raw_;
};

// What a kernel's constructor receives. Options that it never asks for are refused.
class Setup {
 public:
  Setup(const Info& info, const char* options, Host host)
      : info(info), host(host), unread_(detail::split_list(options)) {}

  std::string option(std::string_view key, std::string_view fallback = "") const {
    for (auto item = unread_.begin(); item != unread_.end(); ++item) {
      if (item->substr(0, item->find('=')) != key) continue;
      std::string value(item->size() > key.size() ? item->substr(key.size() + 1) : "");
      unread_.erase(item);
      return value;
    }
    return std::string(fallback);
  }
  void refuse_unread() const {
    if (!unread_.empty()) throw Refusal(unread_.front(), "the kernel has no such option");
  }

  Info info;
  Host host;

 private:
  mutable std::vector<std::string_view> unread_;
};

namespace detail {

struct Registry {
  std::deque<Info> infos;
  std::deque<kvgate_kernel> kernels;
  std::vector<const kvgate_kernel*> pointers;
  kvgate_library library{};
};

KVGATE_LOCAL inline Registry& registry() {
  static Registry instance;
  return instance;
}

// Runs `body`, turning what it throws into a status and a reply.
template <class Body>
std::int32_t answer(kvgate_reply* reply, Body&& body) noexcept {
  static thread_local std::string message;
  static thread_local std::string argument;
  const auto fail = [&](std::int32_t status, const std::exception& error) {
    reply->message = (message = error.what()).c_str();
    return status;
  };
  try {
    body();
    return KVGATE_OK;
  } catch (const Unsupported& error) {
    return fail(KVGATE_UNSUPPORTED, error);
  } catch (const Refusal& error) {
    reply->argument = (argument = error.argument).c_str();
    return fail(KVGATE_REFUSED, error);
  } catch (const std::exception& error) {
    return fail(KVGATE_FAILED, error);
  }
}

template <class K, class = void>
inline constexpr bool has_query = false;
template <class K>
inline constexpr bool has_query<K, std::void_t<decltype(&K::query)>> = true;
template <class K, class = void>
inline constexpr bool has_plan = false;
template <class K>
inline constexpr bool has_plan<K, std::void_t<decltype(&K::plan)>> = true;

// The C functions of kernel class K.
template <class K>
struct Entry {
  static std::int32_t setup(const kvgate_kernel* kernel, const char* options,
                            const kvgate_host* host, void** state, kvgate_reply* reply) {
    return answer(reply, [&] {
      const Setup given(*static_cast<const Info*>(kernel->context), options, Host(*host));
      if constexpr (std::is_constructible_v<K, const Setup&>) {
        *state = new K(given);
      } else {
        *state = new K();
      }
      given.refuse_unread();
    });
  }
  static void teardown(void* state) { delete static_cast<K*>(state); }
  static std::int32_t query(void* state, const kvgate_call* call, kvgate_reply* reply) {
    static thread_local Needs needs;
    return answer(reply, [&] {
      needs = static_cast<K*>(state)->query(Call(*call));
      reply->workspace_bytes = needs.workspace_bytes;
      reply->declaration = needs.declaration.c_str();
    });
  }
  static std::int32_t plan(void* state, const kvgate_call* call, kvgate_reply* reply) {
    return answer(reply, [&] { static_cast<K*>(state)->plan(Call(*call)); });
  }
  static std::int32_t run(void* state, const kvgate_call* call, kvgate_reply* reply) {
    return answer(reply, [&] { static_cast<K*>(state)->run(Call(*call)); });
  }
};

}  // namespace detail

// Adds K to this library. One class may be added under several names; Setup::info tells which.
template <class K>
static bool add_kernel(const Info& info = K::info) {
  auto& all = detail::registry();
  auto& kernel = all.kernels.emplace_back();
  kernel.size = sizeof kernel;
  kernel.name = info.name;
  kernel.op = info.op;
  kernel.device_type = info.device_type;
  kernel.version = info.version;
  kernel.features = info.features;
  kernel.declaration = info.declaration;
  kernel.context = &all.infos.emplace_back(info);
  kernel.setup = detail::Entry<K>::setup;
  kernel.teardown = detail::Entry<K>::teardown;
  if constexpr (detail::has_query<K>) kernel.query = detail::Entry<K>::query;
  if constexpr (detail::has_plan<K>) kernel.plan = detail::Entry<K>::plan;
  kernel.run = detail::Entry<K>::run;
  all.pointers.push_back(&kernel);
  all.library = {sizeof all.library, KVGATE_INTERFACE_VERSION, all.pointers.data(),
                 all.pointers.size(), KVGATE_HEADER_REVISION};
  return true;
}

}  // namespace kvgate

extern "C" KVGATE_EXPORT inline __attribute__((used)) const kvgate_library* kvgate_kernels() {
  return &kvgate::detail::registry().library;
}

#define KVGATE_REGISTER(Kernel) \
  [[maybe_unused]] static const bool kvgate_registered_##Kernel = ::kvgate::add_kernel<Kernel>()
