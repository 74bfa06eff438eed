// Collectives over a machine's devices. hardware/collective_rates.hpp judges them.
#pragma once

#include <cstdint>
#include <vector>

namespace kvgate::harness {

enum class Collective { all_reduce, all_gather };

// The bits of BF16 values, for each rank.
using RankValues = std::vector<std::vector<std::uint16_t>>;

struct CollectiveRun {
  RankValues outputs;
  double microseconds;  // Of one call, among many that were queued together.
};

class Collectives {
 public:
  virtual ~Collectives() = default;
  virtual int ranks() const = 0;
  virtual CollectiveRun run(Collective collective, const RankValues& inputs) = 0;
};

}  // namespace kvgate::harness
