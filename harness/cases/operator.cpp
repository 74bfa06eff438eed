#include "harness/cases/operator.hpp"

#include "harness/cases/placement.hpp"

namespace kvgate::harness {

namespace {

const std::string& split_axis(const Case& c, const Placement& placement) {
  return c.axis(placement.kind == Placement::Kind::heads ? AxisRole::heads : AxisRole::requests);
}

}  // namespace

Operator::Operator(Description description) : description_(std::move(description)) {
  auto& axes = description_.axes;
  axes.push_back(placement_axis());
  axes.push_back(gpus_axis());
  axes.push_back(choice_axis(AxisRole::harness, "unused", {"nan", "zero", "huge", "plausible"},
                             "what fills the memory that the result must not depend on"));
  axes.push_back(integer_axis(AxisRole::harness, "seed", "0",
                              {0, std::numeric_limits<Index>::max()}, "of the data"));
}

std::string Operator::why_not_split(const Case& /*c*/, const Placement& /*placement*/) const {
  return "the operator " + name();
}

Split Operator::split(const Case& c, const Problem& whole, const Placement& placement,
                      const Declaration& /*declaration*/) const {
  const auto& axis = split_axis(c, placement);
  return split_along(description_, whole, {axis, c.integer(axis)}, placement.devices);
}

Problem Operator::generate(const Case& c, const Conventions& conventions) const {
  auto problem = lay_out(c, conventions);
  problem.allocate();
  fill(c, problem);
  return problem;
}

}  // namespace kvgate::harness
