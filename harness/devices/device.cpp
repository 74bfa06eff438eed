#include "harness/devices/device.hpp"

#include <array>
#include <cstring>

#include "harness/core/error.hpp"
#include "harness/core/text.hpp"
#include "harness/devices/cpu/cpu_device.hpp"
#include "harness/devices/cuda/cuda_device.hpp"

namespace kvgate::harness {

DeviceName DeviceName::parse(const std::string& text) {
  if (text == "cpu") return {KVGATE_CPU};
  if (text == "cuda") return {KVGATE_CUDA};
  if (text.starts_with("cuda:")) {
    const auto ordinal = parse_integer(text.substr(5));
    if (ordinal && *ordinal >= 0 && *ordinal < 1024) return {KVGATE_CUDA, *ordinal};
  }
  throw BadInput("{}", unknown("device", text, {"cpu", "cuda", "cuda:N"}));
}

std::string DeviceName::text() const {
  return device_type_name(type) + (ordinal ? fmt::format(":{}", *ordinal) : "");
}

std::string device_type_name(kvgate_device_type type) {
  return type == KVGATE_CPU ? "cpu" : "cuda";
}

void repeat_word(std::byte* to, Index bytes, std::uint32_t word) {
  const std::array<std::uint32_t, 8> block{word, word, word, word, word, word, word, word};
  constexpr Index step = sizeof block;
  for (; bytes >= step; to += step, bytes -= step) std::memcpy(to, block.data(), step);
  std::memcpy(to, block.data(), bytes);
}

std::unique_ptr<Device> open_device(const DeviceName& name) {
  if (name.type == KVGATE_CPU) return open_cpu_device();
#ifdef KVGATE_WITH_CUDA
  return open_cuda_device(name.ordinal);
#else
  throw CannotRun("this kvgate was built without CUDA; build it again with nvcc on the PATH");
#endif
}

}  // namespace kvgate::harness
