// The query side of an attention case: its axes, and the tensors q, out and lse.
#pragma once

#include <string>
#include <vector>

#include "harness/cases/operator.hpp"
#include "harness/tensors/cache_formats.hpp"

namespace kvgate::harness {

Axis tokens_axis(bool ragged);
std::vector<Index> request_tokens(const Case& c);
Axis heads_axis(const std::string& fallback);
Axis q_axis();
Axis splits_axis();
Axis scale_axis();
Axis switch_axis(std::string name, std::string help);
Axis sinks_axis();
Axis mask_axis();
Axis views_axis();

// Adds q, out and lse, with their features and their keys of a declaration.
void describe_queries(Description& description);
// The same with a paged cache, FP8 queries and splits.
void describe_cached_queries(Description& description, CacheKind kind);

struct HeadShape {
  Index kv_heads;
  Index qk_dim;
  Index v_dim;
  double usual_scale;  // That of scale=auto.
};

struct Queries {
  Queries(const Case& c, const HeadShape& shape);

  HeadShape shape;
  std::vector<Index> tokens;  // Per request.
  bool ragged;
  Index heads;
  kvgate_dtype dtype;
  std::string views;
  double scale;

  Index batch() const { return std::ssize(tokens); }
  Index most_tokens() const;
  Index all_tokens() const;
  bool fp8() const { return element_bytes(dtype) == 1; }
  kvgate_dtype out_dtype() const { return fp8() ? KVGATE_BF16 : dtype; }
};

// Of the axes that choose formats, and of the size of q.
std::string why_queries_invalid(const Case& c, const Queries& queries);

// Adds q, out, lse and q_indptr, the scale, their features and their bytes of work. `scales` is the
// length of q_scale.
void lay_out_queries(Problem& problem, const Queries& queries, const Conventions& conventions,
                     Index scales = 1);
void lay_out_splits(Problem& problem, const Case& c);
void fill_q_indptr(const Problem& problem, const Queries& queries);

struct QueryRow {
  Index request;
  Index token;
  Index head;
};

// Finds a request's rows in q, out and lse, whether they are packed or not.
class QueryIndex {
 public:
  // Throws BadInput if q_indptr breaks the contract.
  explicit QueryIndex(const Problem& problem);

  Index batch() const { return std::ssize(starts_) - 1; }
  Index heads() const { return heads_; }
  Index tokens(Index request) const { return starts_[request + 1] - starts_[request]; }
  Index rows() const { return starts_.back() * heads_; }
  // Rows are numbered by request, then token, then head.
  Index number(const QueryRow& row) const {
    return (starts_[row.request] + row.token) * heads_ + row.head;
  }
  QueryRow row(Index number) const;

  std::byte* data(const Problem& problem, const Tensor& tensor, const QueryRow& row) const;
  // Of q or out.
  std::vector<double> read(const Problem& problem, const Tensor& tensor, const QueryRow& row,
                           double scale = 1) const;

 private:
  std::vector<Index> starts_;
  Index heads_;
  bool packed_;
  bool has_tokens_;  // False: the tensors are [B, H, ...].
};

}  // namespace kvgate::harness
