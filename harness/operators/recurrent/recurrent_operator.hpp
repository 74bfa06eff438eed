// An operator that takes states from a pool through a few tokens, and puts them back.
#pragma once

#include "harness/operators/recurrent/token_tensors.hpp"
#include "references/recurrence.hpp"

namespace kvgate::harness {

class RecurrentOperator : public Operator {
 public:
  using Operator::Operator;

  std::string why_invalid(const Case& c) const final;
  Problem lay_out(const Case& c, const Conventions& conventions) const final;
  void fill(const Case& c, const Problem& problem) const final;
  std::unique_ptr<Expectation> expect(const Problem& problem, const Declaration& declaration,
                                      double max_flops) const final;
  std::unique_ptr<Drift> follow_states() const final;
  std::vector<std::vector<Pairs>> edges(const Case& c) const final;

  // The reference for one head of a live request, from all that its slot holds for that head. A
  // new state may have fewer rows than the slot, whose later rows must then keep their bits.
  virtual ref::Trajectory advance(const Problem& problem, const StateRequest& request, Index head,
                                  std::span<const double> state,
                                  const ref::StateArithmetic& arithmetic) const = 0;

 private:
  virtual std::string why_sizes_conflict(const Case& /*c*/) const { return ""; }
  // See StatePool.
  virtual Shape slot_shape(const Case& c, const RecurrentStep& step) const = 0;
  virtual std::vector<TokenTensor> token_tensors(const Case& c) const = 0;
  // Its parameters, scalars, features and FLOPs.
  virtual void lay_out_own(const Case& c, const RecurrentStep& step, Problem& problem) const = 0;
  virtual void draw(const Case& c, const RecurrentFiller& filler) const = 0;
};

}  // namespace kvgate::harness
