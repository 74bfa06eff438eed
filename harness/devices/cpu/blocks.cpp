#include "harness/devices/cpu/blocks.hpp"

#include <fmt/core.h>

#include <array>
#include <atomic>

#include "harness/core/hash.hpp"

namespace kvgate::harness {
namespace {

// By the low bits of a block's address.
std::array<std::atomic<bool>, std::size_t{1} << 17> blocks_entered;

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier): the compiler calls it from each block.
extern "C" void __sanitizer_cov_trace_pc() {
  const auto address = reinterpret_cast<std::uintptr_t>(__builtin_return_address(0));
  auto& entered = blocks_entered[address / 4 % blocks_entered.size()];
  if (!entered.load(std::memory_order_relaxed)) entered.store(true, std::memory_order_relaxed);
}

std::optional<std::vector<DeviceLaunch>> watch_blocks(const Task& work) {
  for (auto& entered : blocks_entered) entered.store(false, std::memory_order_relaxed);
  work();
  std::uint64_t hash = 0;
  for (std::size_t block = 0; block < blocks_entered.size(); ++block) {
    if (blocks_entered[block].load(std::memory_order_relaxed)) hash = mix(hash, block);
  }
  if (hash == 0) return std::nullopt;
  return std::vector<DeviceLaunch>{{.name = fmt::format("blocks {:016x}", hash)}};
}

}  // namespace kvgate::harness
