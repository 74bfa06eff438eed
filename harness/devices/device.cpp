#include "harness/devices/device.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "harness/core/error.hpp"
#include "harness/core/text.hpp"
#include "harness/devices/cpu/cpu_device.hpp"
#include "harness/devices/cuda/cuda_device.hpp"
#include "harness/devices/gpu_choice.hpp"
#include "harness/devices/plugin/plugin_device.hpp"

namespace kvgate::harness {

std::vector<double> Timer::sample(Stream stream, const Task& launch, int count) {
  std::vector<double> times(count);
  for (auto& time : times) time = measure(stream, launch);
  return times;
}

DeviceName DeviceName::parse(const std::string& text) {
  if (text == "cpu") return {KVGATE_CPU};
  for (const DeviceName& gpu :
       {DeviceName{KVGATE_CUDA}, DeviceName{KVGATE_PLUGIN, {}, hip_plugin}}) {
    const auto name = gpu.text();
    if (text == name) return gpu;
    if (!text.starts_with(name + ':')) continue;
    const auto ordinal = parse_integer(text.substr(name.size() + 1));
    if (ordinal && *ordinal >= 0 && *ordinal < 1024) return {gpu.type, *ordinal, gpu.plugin};
  }
  if (text.find('/') != std::string::npos) {
    const auto colon = std::min(text.rfind(':'), text.size() - 1);
    const auto ordinal = text[colon] == ':' ? parse_integer(text.substr(colon + 1)) : std::nullopt;
    const bool numbered = ordinal && *ordinal >= 0 && *ordinal < 1024;
    const auto path = numbered ? text.substr(0, colon) : text;
    return {plugin_device_type(path), numbered ? std::optional<int>(*ordinal) : std::nullopt, path};
  }
  throw BadInput("{}",
                 unknown("device", text, {"cpu", "cuda", "cuda:N", "hip", "hip:N", "./PLUGIN.so"}));
}

std::string DeviceName::text() const {
  return (plugin.empty() ? device_type_name(type) : plugin) +
         (ordinal ? fmt::format(":{}", *ordinal) : "");
}

std::string device_type_name(kvgate_device_type type) {
  if (type == KVGATE_PLUGIN) return "plug-in";
  return type == KVGATE_CPU ? "cpu" : "cuda";
}

void repeat_word(std::byte* to, Index bytes, std::uint32_t word) {
  const std::array<std::uint32_t, 8> block{word, word, word, word, word, word, word, word};
  constexpr Index step = sizeof block;
  for (; bytes >= step; to += step, bytes -= step) std::memcpy(to, block.data(), step);
  std::memcpy(to, block.data(), bytes);
}

std::unique_ptr<Device> open_device(const DeviceName& name) {
  if (!name.plugin.empty()) return open_plugin_device(name.plugin, name.ordinal.value_or(0));
  if (name.type == KVGATE_CPU) return open_cpu_device();
#ifdef KVGATE_WITH_CUDA
  return open_cuda_device(name.ordinal);
#else
  throw_no_gpu("this kvgate was built without CUDA; build it here, with nvcc on the PATH", true);
#endif
}

}  // namespace kvgate::harness
