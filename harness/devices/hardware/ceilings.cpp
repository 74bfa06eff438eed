#include "harness/devices/hardware/ceilings.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "harness/core/error.hpp"
#include "harness/core/hash.hpp"
#include "harness/core/statistics.hpp"
#include "harness/core/stopwatch.hpp"
#include "harness/devices/hardware/device_buffer.hpp"

namespace kvgate::harness {
namespace {

constexpr int samples = 11;

// Far more than any cache holds, and less where the host's own memory is used.
Index bytes_to_read(const Device& device) {
  return std::min(Index{device.type() == KVGATE_CPU ? 128 : 1024} << 20, device.free_bytes() / 4);
}

double copy_rate(Device& device, Stream stream, void* to, const void* from, Index bytes) {
  std::vector<double> times(samples);
  for (auto& time : times) {
    const Stopwatch watch;
    device.copy(stream, to, from, bytes);
    device.synchronize(stream);
    time = watch.microseconds();
  }
  return static_cast<double>(bytes) / median(times) / 1e3;
}

// By the host's clock, so that it counts the turns that other processes take on the device.
double sustained_read_rate(Device& device, Stream stream, const DeviceBuffer& memory) {
  const bool host = device.type() == KVGATE_CPU;
  const int reads_a_turn = host ? 1 : 32;
  const double seconds = host ? 0.1 : 1;
  const Stopwatch watch;
  double bytes = 0;
  while (watch.seconds() < seconds) {
    for (int i = 0; i < reads_a_turn; ++i)
      device.read_through(stream, memory.data(), memory.bytes());
    device.synchronize(stream);
    bytes += static_cast<double>(reads_a_turn * memory.bytes());
  }
  return bytes / watch.microseconds() / 1e3;
}

}  // namespace

Facts measure_ceilings(Device& device) {
  const DeviceBuffer memory(device, bytes_to_read(device));
  auto* stream = device.stream(0, 0);
  device.fill(stream, memory.data(), memory.bytes(), 0x3c5ab7e1);
  const auto timer = device.make_timer();
  std::vector<double> times(samples);
  for (auto& time : times) {
    time =
        timer->measure(stream, [&] { device.read_through(stream, memory.data(), memory.bytes()); });
  }
  Facts rates{{"read_gb_s", static_cast<double>(memory.bytes()) / median(times) / 1e3}};
  rates["sustained_read_gb_s"] = sustained_read_rate(device, stream, memory);

  const Index staged = memory.bytes() / 8;
  const auto host = device.allocate_pinned(staged);
  repeat_word(host.get(), staged, 0x3c5ab7e1);
  rates["from_host_gb_s"] = copy_rate(device, stream, memory.data(), host.get(), staged);

  if (const auto rate = device.matrix_rate()) rates["bf16_tflop_s"] = *rate / 1e12;
  if (const auto rate = device.fp8_matrix_rate()) rates["fp8_tflop_s"] = *rate / 1e12;
  return rates;
}

Facts measure_host_link(Device& device) {
  const DeviceBuffer memory(device, bytes_to_read(device) / 16);
  const Index bytes = memory.bytes();
  const auto sent = device.allocate_pinned(bytes);
  const auto received = device.allocate_pinned(bytes);
  for (Index word = 0; word < bytes / 8; ++word) {
    const std::uint64_t value = mix(word);
    std::memcpy(sent.get() + 8 * word, &value, 8);
  }
  std::memset(received.get(), 0, bytes);
  auto* stream = device.stream(0, 0);
  const double down = copy_rate(device, stream, memory.data(), sent.get(), bytes);
  const double up = copy_rate(device, stream, received.get(), memory.data(), bytes);
  if (std::memcmp(sent.get(), received.get(), bytes) != 0) {
    throw Failure({"corruption", "", "a copy to the device and back is wrong"});
  }
  return {{"from_host_gb_s", down}, {"to_host_gb_s", up}};
}

double measure_link(Device& device, int from, int to) {
  const DeviceBuffer source(device, bytes_to_read(device) / 4, from);
  const DeviceBuffer target(device, source.bytes(), to);
  const Index bytes = source.bytes();
  try {
    device.protect({target.data(), bytes, from}, Access::write);
  } catch (const CannotRun&) {  // NOLINT(bugprone-empty-catch)
    // With no peer access the copy goes through the host, and that is then the link's rate.
  }
  std::vector<std::uint64_t> sent(bytes / 8);
  std::vector<std::uint64_t> received(bytes / 8);
  for (std::size_t i = 0; i < sent.size(); ++i) sent[i] = mix(i);

  device.set_current(from);
  auto* stream = device.stream(from, 0);
  device.copy(stream, source.data(), sent.data(), bytes);
  const double rate = copy_rate(device, stream, target.data(), source.data(), bytes);
  device.set_current(to);
  device.copy(device.stream(to, 0), received.data(), target.data(), bytes);
  device.synchronize_all();
  if (received != sent) {
    throw Failure(
        {"corruption", "", fmt::format("a copy from device {} to {} is wrong", from, to)});
  }
  return rate;
}

}  // namespace kvgate::harness
