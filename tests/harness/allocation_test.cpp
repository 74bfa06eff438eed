#include <gtest/gtest.h>

#include <cstdint>

#include "harness/core/hash.hpp"
#include "harness/devices/memory/arena.hpp"

namespace kvgate::harness {
namespace {

class Guarded : public testing::Test {
 protected:
  std::unique_ptr<Device> device = open_device({KVGATE_CPU});
  Arena arena{*device};
};

void touch(const std::byte* address) {
  [[maybe_unused]] const auto byte = *static_cast<const volatile std::byte*>(address);
}

TEST_F(Guarded, AnyBufferIsAlignedAndFlushWithItsEdge) {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    const auto bytes = static_cast<Index>(mix(seed, 0) % 20000);
    const Index alignment = Index{1} << mix(seed, 1) % 9;
    const Edge edge = seed % 2 == 0 ? Edge::end : Edge::start;
    const auto buffer =
        arena.allocate({.bytes = bytes, .alignment = alignment, .edge = edge, .fill = 1});
    const auto address = reinterpret_cast<std::intptr_t>(buffer->data());
    EXPECT_EQ(address % alignment, 0);
    const Index boundary = edge == Edge::end ? round_up(address + bytes, alignment) : address;
    EXPECT_EQ(boundary % device->granule(), 0);
    EXPECT_NO_THROW(buffer->check_canaries());
  }
}

TEST_F(Guarded, AReusedRegionStillTraps) {
  const auto make = [&] {
    return arena.allocate({.bytes = 100, .alignment = 4, .read_only = true, .fill = 0});
  };
  make();
  const auto buffer = make();
  touch(buffer->data() + 99);
  EXPECT_DEATH(touch(buffer->data() + 100), "");
  EXPECT_DEATH(buffer->fill(0); *static_cast<volatile std::byte*>(buffer->data()) = {}, "");
}

TEST_F(Guarded, AnotherDevicesMemoryIsRevokedAndSurvives) {
  const auto buffer = arena.allocate({.bytes = 4, .device = 1, .fill = 7});
  arena.isolate(0);
  EXPECT_DEATH(touch(buffer->data()), "");
  arena.isolate(1);
  EXPECT_EQ(*buffer->data(), std::byte{7});
}

}  // namespace
}  // namespace kvgate::harness
