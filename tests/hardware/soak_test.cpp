// Set KVGATE_DEVICE=cuda to run these on a GPU.
#include "harness/devices/hardware/soak.hpp"

#include <gmock/gmock.h>

#include <cstdlib>

#include "harness/devices/hardware/ceilings.hpp"

namespace kvgate::harness {
namespace {

using testing::HasSubstr;

constexpr Index bytes = Index{24} << 20;

std::unique_ptr<Device> chosen_device() {
  const char* name = std::getenv("KVGATE_DEVICE");
  return open_device(DeviceName::parse(name != nullptr ? name : "cpu"));
}

std::uint64_t digest_of(Device& device, Index size) {
  Soak soak(device, size);
  while (soak.rounds() < Soak::least_rounds) {
    soak.write();
    EXPECT_EQ(soak.verify(), "");
  }
  return soak.digest();
}

TEST(Soak, HasOneDigestWhateverMemoryItGets) {
  const auto device = chosen_device();
  EXPECT_EQ(digest_of(*device, bytes), digest_of(*device, 2 * bytes));
}

TEST(Soak, NamesOneFlippedBit) {
  const auto device = chosen_device();
  Soak soak(*device, bytes);
  soak.write();
  auto* stream = device->stream(0, 0);
  auto* place = soak.memory().data() + 20000003;
  std::byte value{};
  device->copy(stream, &value, place, 1);
  device->synchronize(stream);
  value ^= std::byte{1 << 5};
  device->copy(stream, place, &value, 1);
  device->synchronize(stream);
  EXPECT_THAT(soak.verify(), HasSubstr("one flipped bit at bit 5 of byte 20000003"));
}

// Eight units, of which the fifth gets its arithmetic wrong in the same way every time.
class OneBadUnit : public Soaker {
 public:
  int units() const override { return 8; }
  void write(std::byte* /*data*/, Index /*tiles*/, Index /*round*/) override {}
  std::vector<TileReport> work(const std::byte* /*data*/, Index tiles, Index round) override {
    std::vector<TileReport> reports(tiles);
    for (Index tile = 0; tile < tiles; ++tile) {
      const auto unit = static_cast<std::uint32_t>((tile + round) % units());
      reports[tile] = {.digest = mix(tile, round % 2) + (unit == 5 ? 1 : 0), .unit = unit};
    }
    return reports;
  }
};

TEST(Soak, RotationFindsAUnitThatRepeatsItsMistake) {
  const auto device = chosen_device();
  Soak soak(*device, bytes, std::make_unique<OneBadUnit>());
  EXPECT_EQ(soak.verify() + soak.verify(), "");
  EXPECT_THAT(soak.verify(), HasSubstr("corrupt arithmetic in round 3: units 3 and 5"));
}

TEST(Link, CarriesItsDataToTheDeviceAndBack) {
  EXPECT_GT(std::get<double>(measure_host_link(*chosen_device()).at("to_host_gb_s")), 0);
}

TEST(Link, CarriesItsDataBetweenLogicalDevices) {
  EXPECT_GT(measure_link(*chosen_device(), 1, 0), 0);
}

}  // namespace
}  // namespace kvgate::harness
