// What paged_attention and mla_decode share: everything but the shapes of heads and pages.
#pragma once

#include "harness/operators/attention/queries.hpp"
#include "harness/operators/common/pool_layout.hpp"
#include "harness/operators/splits/paged_splits.hpp"

namespace kvgate::harness {

class PagedOperator : public SplitOperator {
 public:
  // It adds what both have to the description.
  PagedOperator(Description description, CacheKind kind);

  std::string why_invalid(const Case& c) const override;
  Problem lay_out(const Case& c, const Conventions& conventions) const override;
  void fill(const Case& c, const Problem& problem) const override;
  std::unique_ptr<Expectation> expect(const Problem& problem, const Declaration& declaration,
                                      double max_flops) const override;

 private:
  virtual HeadShape head_shape(const Case& c) const = 0;

  struct Plan;
  Plan plan(const Case& c) const;

  CacheKind kind_;
};

// The heads of MLA's one KV head, in the format of the `kv` axis.
HeadShape latent_shape(const Case& c);

}  // namespace kvgate::harness
