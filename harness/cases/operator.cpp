#include "harness/cases/operator.hpp"

#include "harness/cases/placement.hpp"

namespace kvgate::harness {

Operator::Operator(std::string name, std::vector<Axis> axes)
    : name_(std::move(name)), axes_(std::move(axes)) {
  axes_.push_back(placement_axis());
  axes_.push_back(gpus_axis());
  axes_.push_back(choice_axis("unused", {"nan", "zero", "huge", "plausible"},
                              "what fills the memory that the result must not depend on"));
  axes_.push_back(integer_axis("seed", "0", 0, std::numeric_limits<Index>::max(), "of the data"));
}

Problem Operator::generate(const Case& c, const Conventions& conventions) const {
  auto problem = lay_out(c, conventions);
  problem.allocate();
  fill(c, problem);
  return problem;
}

}  // namespace kvgate::harness
