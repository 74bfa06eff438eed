// The device's own kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "harness/devices/hip/runtime.hpp"

namespace kvgate::hip {

class Probes {
 public:
  // Compiles them for the current GPU.
  explicit Probes(int multiprocessors);

  void fill(hipStream_t stream, void* to, std::size_t bytes, std::uint32_t word) const;
  void read(hipStream_t stream, const void* data, std::size_t bytes) const;
  void spin(hipStream_t stream, std::int64_t cycles) const;

 private:
  void launch(hipFunction_t kernel, std::size_t threads, hipStream_t stream,
              void** arguments) const;

  std::size_t most_blocks_;
  hipFunction_t fill_ = nullptr;
  hipFunction_t read_ = nullptr;
  hipFunction_t spin_ = nullptr;
};

}  // namespace kvgate::hip
