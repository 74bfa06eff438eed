// rejection_sampling: its arguments, and one request's chain and draw.
#pragma once

#include "common/reader.hpp"
#include "common/sampling/row_team.hpp"

namespace kvgate::kernels::sampling {

struct ProbabilityRows {
  const float* data = nullptr;
  int64_t request_stride = 0;
  int64_t row_stride = 0;

  ProbabilityRows() = default;
  explicit ProbabilityRows(const Tensor& tensor)
      : data(tensor.data<const float>()),
        request_stride(tensor.stride(0)),
        row_stride(tensor.stride(1)) {}

  KVGATE_PORTABLE float at(int64_t request, int row, int token) const {
    return data[request * request_stride + row * row_stride + token];
  }
};

struct Rejection {
  static constexpr const char* op = "rejection_sampling";
  static constexpr const char* features = "graph,validates,one_hot_drafts,strided_rows";

  int device = 0;
  int batch = 0;
  int drafts = 0;
  int vocabulary = 0;
  const int32_t* tokens = nullptr;
  ProbabilityRows draft, target;  // The first has no data if drafts are one-hot.
  const float* accept_uniforms = nullptr;
  const float* draw_uniforms = nullptr;
  int32_t* out = nullptr;

  explicit Rejection(const Call& call) {
    Reader reader(call);
    const Extent rows("drafts", 1);
    tokens = reader.tensor("draft_tokens", KVGATE_I32, {"batch", "drafts"}).data<const int32_t>();
    if (!call.uses("one_hot_drafts"))
      draft = ProbabilityRows(
          reader.tensor("draft_probs", KVGATE_F32, {"batch", "drafts", "vocabulary"}));
    target =
        ProbabilityRows(reader.tensor("target_probs", KVGATE_F32, {"batch", rows, "vocabulary"}));
    accept_uniforms =
        reader.tensor("accept_uniforms", KVGATE_F32, {"batch", "drafts"}).data<const float>();
    draw_uniforms = reader.tensor("draw_uniforms", KVGATE_F32, {"batch"}).data<const float>();
    out = reader.tensor("out", KVGATE_I32, {"batch", rows}).data<int32_t>();
    device = reader.finish();
    batch = reader.size("batch");
    drafts = reader.size("drafts");
    vocabulary = reader.size("vocabulary");
  }

  int64_t work() const { return int64_t{batch} * vocabulary * 8; }

  KVGATE_PORTABLE float proposed(int64_t request, int row, int token) const {
    if (draft.data != nullptr) return draft.at(request, row, token);
    return token == tokens[request * drafts + row] ? 1.0f : 0.0f;
  }
};

// Where a draw aims, and what it gives if no running sum gets there.
struct SoundDraw {
  KVGATE_PORTABLE double total(double sum, bool /*residual*/) const { return sum; }
  KVGATE_PORTABLE int fallback(int last_possible, int /*vocabulary*/) const {
    return last_possible;
  }
};

template <class Team, class Draw = SoundDraw>
KVGATE_ROW void sample_row(const Rejection& args, int64_t request, const Draw& draw = {}) {
  const int32_t* drafts = args.tokens + request * args.drafts;
  int accepted = 0;
  while (accepted < args.drafts) {
    const float uniform = args.accept_uniforms[request * args.drafts + accepted];
    const int token = drafts[accepted];
    if (!(uniform * args.proposed(request, accepted, token) <
          args.target.at(request, accepted, token)))
      break;
    ++accepted;
  }
  bool residual = accepted < args.drafts;
  const auto weight = [&](int token) {
    const float p = args.target.at(request, accepted, token);
    return residual ? larger(p - args.proposed(request, accepted, token), 0.0f) : p;
  };

  // Each thread has a run of tokens, and learns the sum of those before it.
  const int each = static_cast<int>(divide_up(args.vocabulary, Team::threads));
  const int begin = Team::thread() * each;
  const int end = smaller(begin + each, args.vocabulary);
  double running = 0;
  double sum = 0;
  const auto add_up = [&] {
    double own = 0;
    for (int token = begin; token < end; ++token) own += weight(token);
    Team::share(own, [&](int thread, double other) {
      if (thread == Team::thread()) running = sum;
      sum += other;
    });
  };
  add_up();
  if (sum == 0) {
    // Only rounding can refuse a draft that leaves no residual.
    residual = false;
    add_up();
  }

  const double aim = args.draw_uniforms[request] * draw.total(sum, residual);
  int first = args.vocabulary;
  int last = 0;
  for (int token = begin; token < end; ++token) {
    if (weight(token) == 0) continue;
    running += weight(token);
    last = token;
    if (running > aim) first = smaller(first, token);
  }
  first = static_cast<int>(-largest_of<Team>(-first));
  last = static_cast<int>(largest_of<Team>(last));
  const int drawn = first < args.vocabulary ? first : draw.fallback(last, args.vocabulary);
  for (int i = Team::thread(); i <= args.drafts; i += Team::threads)
    args.out[request * (args.drafts + 1) + i] = i < accepted    ? drafts[i]
                                                : i == accepted ? drawn
                                                                : -1;
}

}  // namespace kvgate::kernels::sampling
