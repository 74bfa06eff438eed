#include "harness/devices/hardware/collective_rates.hpp"

#include <algorithm>
#include <bit>

#include "harness/core/error.hpp"
#include "harness/core/hash.hpp"
#include "harness/core/interrupt.hpp"

namespace kvgate::harness {
namespace {

// Hidden states of 8,192 BF16 values, for batches of 1, 16 and 256 tokens.
constexpr Index collective_kibibytes[] = {16, 256, 4096};

std::uint16_t bf16_of(std::uint64_t whole) {
  return std::bit_cast<std::uint32_t>(static_cast<float>(whole)) >> 16;
}

// BF16 holds every whole number up to 256, so the sums are exact in any order. None is 0, so a
// rank that is left out shows.
std::uint64_t addend(int rank, int ranks, Index index) {
  return 1 + mix(index, rank) % std::max(256 / ranks, 1);
}

double test_one(Collectives& collectives, Collective collective, const char* name, Index bytes) {
  const int ranks = collectives.ranks();
  const bool gathers = collective == Collective::all_gather;
  const Index count = bytes / 2 / (gathers ? ranks : 1);
  RankValues inputs(ranks);
  std::vector<std::uint16_t> expected;
  for (Index i = 0; i < count; ++i) {
    std::uint64_t sum = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      sum += addend(rank, ranks, i);
      inputs[rank].push_back(bf16_of(addend(rank, ranks, i)));
    }
    if (!gathers) expected.push_back(bf16_of(sum));
  }
  for (int rank = 0; gathers && rank < ranks; ++rank) {
    expected.insert(expected.end(), inputs[rank].begin(), inputs[rank].end());
  }

  const auto [outputs, microseconds] = collectives.run(collective, inputs);
  for (int rank = 0; rank < ranks; ++rank) {
    if (outputs.at(rank) == expected) continue;
    const auto wrong = std::ranges::mismatch(expected, outputs[rank]).in1 - expected.begin();
    throw Failure({"corruption", "",
                   fmt::format("{} of {} KiB is wrong on rank {}, first at value {}", name,
                               bytes >> 10, rank, wrong)});
  }
  return 2.0 * static_cast<double>(expected.size()) / microseconds / 1e3;
}

}  // namespace

Facts measure_collectives(Collectives& collectives) {
  Facts rates;
  for (const auto& [collective, name] : {std::pair{Collective::all_reduce, "all_reduce"},
                                         std::pair{Collective::all_gather, "all_gather"}}) {
    for (const Index kibibytes : collective_kibibytes) {
      throw_if_interrupted();
      rates[fmt::format("{}_{}k_gb_s", name, kibibytes)] =
          test_one(collectives, collective, name, kibibytes << 10);
    }
  }
  return rates;
}

}  // namespace kvgate::harness
