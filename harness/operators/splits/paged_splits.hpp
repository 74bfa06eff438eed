// The placements of operators that follow a dense page table.
#pragma once

#include "harness/cases/operator.hpp"

namespace kvgate::harness {

class SplitOperator : public Operator {
 public:
  using Operator::Operator;

  std::string why_not_split(const Case& c, const Placement& placement) const override;
  Split split(const Case& c, const Problem& whole, const Placement& placement,
              const Declaration& declaration) const override;
};

Split split_by_heads(const Problem& whole, int devices);
Split split_by_context(const Problem& whole, const Placement& placement,
                       const Declaration& declaration);

}  // namespace kvgate::harness
