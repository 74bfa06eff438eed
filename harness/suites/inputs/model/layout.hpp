// What each layer of a model mixes its tokens with. Every family says that in a way of its own.
#pragma once

#include "harness/suites/inputs/model/config.hpp"

namespace kvgate::harness {

enum class Mixer { full, sliding, chunked, delta_rule, ssm, other };

struct Mixing {
  Mixer mixer;
  std::string name = {};  // Of one that is `other`.
};

// Nothing if the config does not say.
std::optional<Index> layer_count(const Config& config);

// None for a layer that is only a feed-forward network, and two for one that has both side by side.
std::vector<Mixing> mixers_of(const Config& config, Index layer);

}  // namespace kvgate::harness
