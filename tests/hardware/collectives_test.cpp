#include <gmock/gmock.h>

#include <bit>

#include "harness/core/error.hpp"
#include "harness/devices/hardware/collective_rates.hpp"

namespace kvgate::harness {
namespace {

enum class Defect { none, drops_a_rank, swaps_ranks, flips_a_bit };

// Three ranks on the host, which round to BF16 after each addition, as a ring does.
class HostRing : public Collectives {
 public:
  explicit HostRing(Defect defect) : defect_(defect) {}
  int ranks() const override { return 3; }

  CollectiveRun run(Collective collective, const RankValues& inputs) override {
    std::vector<std::uint16_t> result;
    if (collective == Collective::all_gather) {
      for (const int rank : {0, 1, 2}) {
        const auto& part = inputs[defect_ == Defect::swaps_ranks ? 2 - rank : rank];
        result.insert(result.end(), part.begin(), part.end());
      }
    } else {
      const auto value = [](std::uint32_t bits) { return std::bit_cast<float>(bits << 16); };
      result = inputs[0];
      for (int rank = defect_ == Defect::drops_a_rank ? 2 : 1; rank < ranks(); ++rank) {
        for (std::size_t i = 0; i < result.size(); ++i) {
          result[i] = std::bit_cast<std::uint32_t>(value(result[i]) + value(inputs[rank][i])) >> 16;
        }
      }
    }
    RankValues outputs(ranks(), result);
    if (defect_ == Defect::flips_a_bit) outputs[2][77] ^= 1;
    return {outputs, 2};
  }

 private:
  Defect defect_;
};

std::string complaint_about(Defect defect) {
  HostRing ring(defect);
  try {
    measure_collectives(ring);
  } catch (const Failure& failure) {
    return failure.what();
  }
  return "";
}

TEST(Collectives, RightAnswersGetTheirRates) {
  HostRing ring(Defect::none);
  const auto rates = measure_collectives(ring);
  EXPECT_EQ(rates.size(), 6);
  EXPECT_DOUBLE_EQ(std::get<double>(rates.at("all_reduce_16k_gb_s")), 8.192);
}

TEST(Collectives, WrongAnswersAreNamed) {
  EXPECT_THAT(complaint_about(Defect::drops_a_rank), testing::HasSubstr("all_reduce of 16 KiB"));
  EXPECT_THAT(complaint_about(Defect::swaps_ranks), testing::HasSubstr("all_gather of 16 KiB"));
  EXPECT_THAT(complaint_about(Defect::flips_a_bit),
              testing::HasSubstr("rank 2, first at value 77"));
}

}  // namespace
}  // namespace kvgate::harness
