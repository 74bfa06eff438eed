// A user's operator as data, read from the JSON of docs/own-operators.md.
#pragma once

#include <optional>
#include "harness/cases/operator.hpp"
#include "harness/operators/described/dim.hpp"

namespace kvgate::harness {

struct TensorDefinition {
  TensorRole role;
  std::string name;
  std::string dtype;  // Or the format axis that gives it.
  std::vector<Dim> dims;

  // Of the values: the mean and deviation of a normal distribution, or the ends of a uniform one.
  bool uniform = false;
  std::array<double, 2> spread{0, 1};

  // Of an index.
  std::vector<std::string> into = {};
  bool distinct = true;
  std::optional<Index> padding = {};

  bool is_written() const { return role == TensorRole::state || role == TensorRole::output; }
};

struct FeatureDefinition {
  std::string name;
  std::string axis;
  std::string value;
  bool above;  // Whether the axis must be above the value, rather than equal to it.
};

struct Definition {
  static constexpr std::size_t max_bytes = 1U << 20;
  static constexpr std::size_t max_items = 64;  // Of axes, of tensors and of features.

  // Throws BadInput if it contradicts itself, naming the tensor or the axis.
  static Definition parse(const std::string& json);

  // The index that points into this tensor, or null.
  const TensorDefinition* index_into(const std::string& tensor) const;
  // Whether its first dim is the requests.
  bool is_per_request(const TensorDefinition& tensor) const;
  // The name of its first axis of this role, or nothing.
  std::string axis(AxisRole role) const;

  Description description;
  std::vector<TensorDefinition> tensors = {};  // Without those of an operator that it wraps.
  std::vector<FeatureDefinition> features = {};
  std::vector<Axis> scalars = {};  // The axes whose values a call has as scalars.
  std::optional<Dim> flops = {};
  std::optional<std::array<double, 2>> tolerance = {};  // rtol and atol.

  const Operator* wrapped = nullptr;
  // Its tensors that the steps before and after it change.
  std::vector<std::string> before = {};
  std::vector<std::string> after = {};
};

// Of a tensor whose type is a name such as "bf16".
std::optional<kvgate_dtype> find_dtype(const std::string& name);
inline bool is_integer(kvgate_dtype dtype) { return dtype >= KVGATE_I32; }

}  // namespace kvgate::harness
