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
#include "harness/cases/description.hpp"
#include "harness/cases/placement.hpp"
#include "harness/cases/split.hpp"
#include "harness/core/finding.hpp"
#include "harness/core/registry.hpp"
#include "harness/tensors/problem.hpp"

namespace kvgate::harness {

struct Judgement {
  double bound_share = 0;  // The worst error over its bound; above 1 fails.
  std::optional<Finding> finding = {};
};

// An infinite bound stands for an element that the contract leaves open.
struct Answer {
  std::vector<double> values;
  std::vector<double> bounds;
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

  // The expected values of an output, in the order of its indices. Nothing for an output that may
  // have many right answers.
  virtual std::optional<Answer> answer(const Problem& /*problem*/,
                                       const std::string& /*output*/) const {
    return std::nullopt;
  }
  // Why its bounds would let a plainly wrong answer pass, if they would.
  virtual std::string why_lax() const { return ""; }
};

// Takes states through a sequence of steps in double precision, and never rounds them.
class Drift {
 public:
  virtual ~Drift() = default;

  virtual void step(const Problem& before) = 0;
  // The length of the difference between a kernel's states and these, over the length of these.
  virtual double of(const Problem& after) const = 0;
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

  // Every operator also gets the axes `placement`, `gpus`, `unused` and `seed`, at the end.
  explicit Operator(Description description);
  virtual ~Operator() = default;

  const Description& description() const { return description_; }
  const std::string& name() const { return description_.name; }
  const std::vector<Axis>& axes() const { return description_.axes; }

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

  // Null unless it has a state, and a reference that can start from doubles.
  virtual std::unique_ptr<Drift> follow_states() const { return nullptr; }

  // Its own boundary cases, beside those of lengths. Each is a list of changes to try in turn.
  virtual std::vector<std::vector<Pairs>> edges(const Case& /*c*/) const { return {}; }

  // What in the case does not go with a placement that splits it, or nothing.
  virtual std::string why_not_split(const Case& c, const Placement& placement) const;
  // Unless overridden, a cut along the dim of the requests or of the heads.
  virtual Split split(const Case& c, const Problem& whole, const Placement& placement,
                      const Declaration& declaration) const;

  // Laid out, allocated and filled.
  Problem generate(const Case& c, const Conventions& conventions = {}) const;

 private:
  Description description_;
};

using Operators = Registry<Operator>;

// Those that a kernel must list to be given the case.
inline std::set<std::string> features_of(const Case& c) { return c.op().lay_out(c, {}).features; }

}  // namespace kvgate::harness
