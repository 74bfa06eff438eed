// A pluggable CUDA allocator for PyTorch: every tensor is poisoned and ends at unmapped memory.
// kvgate/guard.py calls the exported functions.
#include <cuda_runtime_api.h>

#include <mutex>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "harness/core/scope_exit.hpp"
#include "harness/devices/memory/arena.hpp"
#include "kvgate/kernel.h"
#include "python/allocator/guarded_heap.hpp"

namespace kvgate::allocator {
namespace {

using namespace harness;

// The least that vector loads and bulk copies need. More would hide small overruns.
constexpr Index alignment = 16;
// The harness replays a graph only within the check that captured it.
constexpr std::size_t captures_kept_in_worker = 4;

class Allocator {
 public:
  void* allocate(std::size_t bytes, int ordinal, cudaStream_t stream) {
    const auto capture = capture_of(stream);
    if (capture) capturing_ = stream;
    if (heap_.crowded() && !capture_under_way()) drain();
    // Poisoning waits for a stream of its own, which a capture forbids by default.
    auto mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    const ScopeExit restore([&] { cudaThreadExchangeStreamCaptureMode(&mode); });
    return host_ != nullptr ? from_host(bytes, capture) : from_own_arena(bytes, ordinal, capture);
  }

  void free(void* data) { heap_.free(data); }

  void use_host(const kvgate_host* host, int device) {
    host_ = host;
    logical_device_ = device;
  }

  void set_mode(GuardMode mode) { mode_ = mode; }

  // Returns what has gone wrong since it was last called, if anything.
  std::string settle() {
    if (capture_under_way()) return "";
    drain();
    if (arena_ && host_ == nullptr) {
      noting_failure([&] {
        device_->synchronize_all();
        for (const auto& held : own_) {
          if (const auto block = held.lock()) block->check_canaries();
        }
      });
    }
    return std::exchange(failure_, "");
  }

 private:
  static std::optional<CaptureId> capture_of(cudaStream_t stream) {
    auto status = cudaStreamCaptureStatusNone;
    unsigned long long id = 0;
    if (cudaStreamGetCaptureInfo(stream, &status, &id) != cudaSuccess) cudaGetLastError();
    return status == cudaStreamCaptureStatusNone ? std::nullopt : std::optional<CaptureId>(id);
  }

  bool capture_under_way() {
    if (capturing_ && !capture_of(*capturing_)) capturing_.reset();
    return capturing_.has_value();
  }

  // The harness's device sets the current one as it works, so PyTorch's is put back.
  static auto keep_current_device() {
    int ordinal = 0;
    cudaGetDevice(&ordinal);
    return ScopeExit([ordinal] { cudaSetDevice(ordinal); });
  }

  void noting_failure(const std::function<void()>& work) {
    const auto kept = keep_current_device();
    try {
      work();
    } catch (const std::exception& error) {
      if (failure_.empty()) failure_ = error.what();
    }
  }

  void drain() {
    noting_failure(
        [&] { host_ != nullptr ? heap_.drain(captures_kept_in_worker) : heap_.drain(); });
  }

  // In a worker, memory from the harness follows --guard, and a fault in it can be traced.
  void* from_host(std::size_t bytes, std::optional<CaptureId> capture) {
    const auto kept = keep_current_device();
    void* data = host_->allocate(host_->context, logical_device_, bytes);
    if (data == nullptr) throw std::runtime_error("kvgate could not allocate guarded memory");
    heap_.add(data, bytes, capture, [host = host_, data] { host->free(host->context, data); });
    return data;
  }

  void* from_own_arena(std::size_t bytes, int ordinal, std::optional<CaptureId> capture) {
    const auto kept = keep_current_device();
    if (!arena_) {
      device_ = open_device({KVGATE_CUDA});
      arena_.emplace(*device_).set_guarding({mode_});
    }
    device_->set_current(ordinal);
    const auto block = arena_->allocate({.name = "a tensor",
                                         .bytes = static_cast<Index>(bytes),
                                         .device = ordinal,
                                         .alignment = alignment,
                                         .fill = nan_word});
    std::erase_if(own_, [](const auto& held) { return held.expired(); });
    own_.push_back(block);
    heap_.add(block->data(), bytes, capture, [this, block] {
      device_->synchronize_all();
      block->check_canaries();
    });
    return block->data();
  }

  const kvgate_host* host_ = nullptr;
  int logical_device_ = 0;
  GuardMode mode_ = GuardMode::pages;
  std::unique_ptr<Device> device_;
  std::optional<Arena> arena_;
  std::vector<std::weak_ptr<Allocation>> own_;
  GuardedHeap heap_;
  std::optional<cudaStream_t> capturing_;
  std::string failure_;
};

std::mutex mutex;
// Never destroyed: PyTorch frees tensors until the very end of the process.
Allocator& instance = *new Allocator;

}  // namespace

extern "C" {

// PyTorch turns an exception from here into a Python one.
KVGATE_EXPORT void* kvgate_guard_allocate(std::size_t bytes, int ordinal, cudaStream_t stream) {
  const std::scoped_lock lock(mutex);
  return bytes == 0 ? nullptr : instance.allocate(bytes, ordinal, stream);
}

KVGATE_EXPORT void kvgate_guard_free(void* data, std::size_t /*bytes*/, int /*ordinal*/,
                                     cudaStream_t /*stream*/) {
  const std::scoped_lock lock(mutex);
  instance.free(data);
}

KVGATE_EXPORT void kvgate_guard_use_canaries() {
  const std::scoped_lock lock(mutex);
  instance.set_mode(GuardMode::canary);
}

KVGATE_EXPORT void kvgate_guard_use_host(const kvgate_host* host, int device) {
  const std::scoped_lock lock(mutex);
  instance.use_host(host, device);
}

KVGATE_EXPORT const char* kvgate_guard_settle() {
  const std::scoped_lock lock(mutex);
  static std::string failure;
  failure = instance.settle();
  return failure.c_str();
}

}  // extern "C"

}  // namespace kvgate::allocator
