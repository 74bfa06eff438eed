// The tensors that have a row for each token: their strides, and their values.
#pragma once

#include <functional>

#include "harness/operators/recurrent/requests.hpp"
#include "harness/operators/recurrent/step.hpp"
#include "harness/tensors/random.hpp"

namespace kvgate::harness {

struct TokenTensor {
  std::string name;
  Shape shape;         // Of one token: [n] or [heads, n].
  bool fused = false;  // Under views=fused, it is a part of one row with the others that are.
};

// The one named "out" is the output.
void lay_out_tokens(Problem& problem, const Case& c, const RecurrentStep& step,
                    const std::vector<TokenTensor>& tensors, Index alignment);

// Element i of a row, from the row's own stream.
using DrawElement = std::function<double(const RandomStream& row, Index i)>;

inline DrawElement normal_with(double mean, double deviation) {
  return [=](const RandomStream& row, Index i) { return mean + deviation * row.normal(i); };
}
inline DrawElement uniform_between(double low, double high) {
  return [=](const RandomStream& row, Index i) { return low + (high - low) * row.uniform(i); };
}

// A value depends on the seed, the tensor's name and its own indices alone.
class RecurrentFiller {
 public:
  RecurrentFiller(const Problem& problem, Index seed);

  // Those of live requests. The others keep their poison.
  void tokens(const std::string& name, const DrawElement& draw) const;
  // A tensor [n] or [rows, n].
  void parameter(const std::string& name, const DrawElement& draw) const;
  // The rows that live requests read: all of their slot, or `window` rows from the accepted
  // token's.
  void states(const DrawElement& draw, std::optional<Index> window = {}) const;

 private:
  const Problem& problem_;
  Index seed_;
  std::vector<StateRequest> requests_;
};

}  // namespace kvgate::harness
