// token_filter: its arguments, and a search for each cut, bit by bit. Ties are all kept.
#pragma once

#include "common/numbers.hpp"
#include "common/reader.hpp"
#include "common/sampling/row_team.hpp"
#include "common/topk.hpp"

namespace kvgate::kernels::sampling {

struct TokenFilter {
  static constexpr const char* op = "token_filter";
  static constexpr const char* features =
      "graph,validates,top_k,top_p,min_p,probabilities,strided_rows";

  int device = 0;
  int batch = 0;
  int vocabulary = 0;
  bool logits = true;
  const float* scores = nullptr;
  float* out = nullptr;
  int64_t scores_stride = 0;
  int64_t out_stride = 0;
  const int32_t* top_k = nullptr;
  const float* top_p = nullptr;
  const float* min_p = nullptr;

  explicit TokenFilter(const Call& call) : logits(!call.uses("probabilities")) {
    Reader reader(call);
    const Tensor given = reader.tensor("scores", KVGATE_F32, {"batch", "vocabulary"});
    const Tensor filtered = reader.tensor("out", KVGATE_F32, {"batch", "vocabulary"});
    top_k = reader.optional<int32_t>("top_k", "top_k", KVGATE_I32, {"batch"});
    top_p = reader.optional<float>("top_p", "top_p", KVGATE_F32, {"batch"});
    min_p = reader.optional<float>("min_p", "min_p", KVGATE_F32, {"batch"});
    device = reader.finish();
    batch = reader.size("batch");
    vocabulary = reader.size("vocabulary");
    scores = given.data<const float>();
    out = filtered.data<float>();
    scores_stride = given.stride(0);
    out_stride = filtered.stride(0);
  }

  int64_t work() const { return int64_t{batch} * vocabulary * 256; }
};

template <class Team>
KVGATE_ROW void sample_row(const TokenFilter& args, int64_t row) {
  const float* scores = args.scores + row * args.scores_stride;
  float top = -INFINITY;
  for (int i = Team::thread(); i < args.vocabulary; i += Team::threads)
    top = larger(top, scores[i]);
  top = static_cast<float>(largest_of<Team>(top));

  const float least_weight = args.min_p != nullptr ? args.min_p[row] : 0.0f;
  const auto weight = [&](float score) { return args.logits ? expf(score - top) : score / top; };
  // The count or the weight of the tokens that a cut and min-p leave.
  const auto left_by = [&](uint32_t cut, bool weighed) {
    double sum = 0;
    for (int i = Team::thread(); i < args.vocabulary; i += Team::threads) {
      if (rank_of(scores[i]) < cut) continue;
      const float own = weight(scores[i]);
      if (own >= least_weight) sum += weighed ? own : 1.0f;
    }
    return sum_of<Team>(sum);
  };
  const auto highest_cut = [&](double wanted, bool weighed) {
    uint32_t cut = 0;
    for (uint32_t bit = 1u << 31; bit != 0; bit >>= 1) {
      const double left = left_by(cut | bit, weighed);
      if (left > 0 && left >= wanted) cut |= bit;
    }
    return cut;
  };

  uint32_t cut = args.top_k != nullptr ? highest_cut(args.top_k[row], false) : 0;
  if (args.top_p != nullptr)
    cut = larger(cut, highest_cut(args.top_p[row] * left_by(cut, true), true));

  const float total = args.logits ? 1.0f : static_cast<float>(left_by(cut, true) * top);
  const float dropped = args.logits ? -INFINITY : 0.0f;
  for (int i = Team::thread(); i < args.vocabulary; i += Team::threads) {
    const bool kept = rank_of(scores[i]) >= cut && weight(scores[i]) >= least_weight;
    args.out[row * args.out_stride + i] = kept ? scores[i] / total : dropped;
  }
}

}  // namespace kvgate::kernels::sampling
