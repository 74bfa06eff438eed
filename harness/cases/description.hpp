// What an operator says of itself. Checks, searches and reports read this, and know none of its
// names.
#pragma once

#include <optional>
#include <string>
#include <vector>
#include "harness/cases/axis.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {

enum class TensorRole {
  input,
  parameter,  // A small input, at its element's alignment.
  metadata,   // As a parameter, and visible to `plan`.
  index,      // Its entries name rows of another tensor.
  state,      // Updated in place. Rows that no index names must keep their bits.
  output
};
constexpr std::array<std::string_view, 6> tensor_role_names{"input", "parameter", "metadata",
                                                            "index", "state",     "output"};

struct TensorSpec {
  TensorRole role;
  std::string name;
  // One word for each, such as "batch*tokens len". A built-in may also use words that are no axes.
  std::string dims;
  std::string when = {};  // The feature that a call must use to have it.
  std::string into = {};  // Of an index: the tensor whose rows it names.
  // Of an output: the keys of a declaration that change what its values mean.
  std::vector<std::string> conventions = {};

  // Which of its dims is that axis, or a multiple of it.
  std::optional<std::size_t> dim_of(const std::string& axis) const;
};

struct Feature {
  std::string name;
  Pairs example;  // Axis values that turn it on. A feature may be listed again with others.
};

// What the reference's error bounds rest on.
enum class Bound { exact, derived, stated, estimated };
constexpr std::array<std::string_view, 4> bound_names{"exact", "derived", "stated", "estimated"};

struct Description {
  std::string name;
  std::vector<Axis> axes;  // In the order of an id.
  std::vector<TensorSpec> tensors = {};
  std::vector<Feature> features = {};
  std::vector<std::string> keys =
      {};  // Those of a declaration that apply, beside the general ones.
  Bound bound = Bound::derived;
  // Changes, tried in turn, that make a case cheap and let a row sum over `long_row_length` terms.
  // None if rows are never split.
  std::vector<Pairs> long_row = {};
  bool generated = true;  // False for dumped tensors, whose shapes and data cannot be varied.
  // Of a user's operator: the JSON that it was read from, and a hash of that and its reference.
  std::string source = {};
  std::string hash = {};
  std::string wraps = {};  // The operator whose suites serve for this one.

  // The first of that role or name, or null.
  const Axis* axis(AxisRole role) const;
  const TensorSpec* tensor(TensorRole role) const;
  const TensorSpec* tensor(const std::string& name) const;
  // Those that a kernel may return, in order.
  std::vector<std::string> outputs() const;
  // Removes the features that its axes cannot turn on, and their tensors.
  void drop_unreachable();
};

constexpr Index long_row_length = 4096;

// What a kernel may list beside features, whatever its operator.
inline const std::string lse_ability = "lse";
inline const std::string interpreted_ability = "interpreted";
inline const std::vector<std::string> abilities{lse_ability, "graph", "validates",
                                                interpreted_ability};

}  // namespace kvgate::harness
