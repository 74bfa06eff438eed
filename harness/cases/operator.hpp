// An operator: its axes, the arguments and data of each case, and the judge of a kernel's answer.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/cases/axis.hpp"
#include "harness/cases/case.hpp"
#include "harness/cases/declaration.hpp"
#include "harness/core/finding.hpp"
#include "harness/core/registry.hpp"
#include "harness/tensors/problem.hpp"

namespace kvgate::harness {

struct Judgement {
  double bound_share = 0;  // The worst error over its bound; above 1 fails.
  std::optional<Finding> finding = {};
};

// The reference's answer to one problem, with its error bounds. It also judges problems that differ
// from that one only in what the answer does not depend on: poison, page order, layout, splits.
class Expectation {
 public:
  virtual ~Expectation() = default;

  // `before` and `after` are a problem as the kernel was given it and as the kernel left it.
  virtual Judgement judge(const Problem& before, const Problem& after) const = 0;

  // Per request, a hash of the bits of those outputs that the contract defines. An operator whose
  // tensors have no requests gives one per row or token.
  virtual std::vector<std::uint64_t> digests(const Problem& after) const = 0;
};

// What a kernel said that shapes its arguments.
struct Conventions {
  Declaration declaration = {};
  bool lse = true;  // False: calls have no `lse` tensor.
};

class Operator {
 public:
  static constexpr const char* kind = "operator";
  static constexpr double whole = std::numeric_limits<double>::infinity();

  // `axes` are in the order of an id. Every operator also gets `unused` and `seed`, at the end.
  Operator(std::string name, std::vector<Axis> axes);
  virtual ~Operator() = default;

  const std::string& name() const { return name_; }
  const std::vector<Axis>& axes() const { return axes_; }

  // Why these values do not go together, or nothing. Quick: suites ask it of many candidates.
  virtual std::string why_invalid(const Case& c) const = 0;

  // Buffers, tensors, scalars, features and work, with no memory behind them. Quick as well.
  virtual Problem lay_out(const Case& c, const Conventions& conventions) const = 0;

  // Writes every live byte of an allocated problem, the poison in its outputs included.
  virtual void fill(const Case& c, const Problem& problem) const = 0;

  // Runs the reference on the problem's bytes. Where all of it would take more than `max_flops`,
  // it takes a sample of heads from every request.
  virtual std::unique_ptr<Expectation> expect(const Problem& problem,
                                              const Declaration& declaration,
                                              double max_flops) const = 0;

  // Laid out, allocated and filled.
  Problem generate(const Case& c, const Conventions& conventions = {}) const;

 private:
  std::string name_;
  std::vector<Axis> axes_;
};

using Operators = Registry<Operator>;

}  // namespace kvgate::harness
