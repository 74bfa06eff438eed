#include "harness/operators/rejection_sampling/expectation.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "harness/core/error.hpp"
#include "harness/operators/common/verdicts.hpp"
#include "references/sampling.hpp"

namespace kvgate::harness {
namespace {

// One request's inputs.
class DraftChain {
 public:
  DraftChain(const Problem& problem, Index request)
      : drafts(problem.data<std::int32_t>(problem.tensor("draft_tokens"), {request}),
               problem.tensor("draft_tokens").shape[1]),
        accept_uniforms(read_row(problem, problem.tensor("accept_uniforms"), {request})),
        draw_uniform(*problem.data<float>(problem.tensor("draw_uniforms"), {request})),
        problem_(problem),
        request_(request) {}

  std::optional<bool> accepts(Index i) const {
    const auto at = [&](const char* name) {
      return *problem_.data<float>(problem_.tensor(name), {request_, i, drafts[i]});
    };
    return ref::accepts_draft(accept_uniforms[i], one_hot() ? 1 : at("draft_probs"),
                              at("target_probs"));
  }

  std::vector<double> target(Index i) const {
    return read_row(problem_, problem_.tensor("target_probs"), {request_, i});
  }

  // What the last token is drawn from, after this many drafts were accepted.
  std::vector<double> weights(Index accepted) const {
    auto p = target(accepted);
    if (accepted == std::ssize(drafts)) return p;
    if (one_hot()) {
      p[drafts[accepted]] = 0;
      return p;
    }
    const auto q = read_row(problem_, problem_.tensor("draft_probs"), {request_, accepted});
    for (std::size_t token = 0; token < p.size(); ++token)
      p[token] = std::max(p[token] - q[token], 0.0);
    return p;
  }

  std::span<const std::int32_t> drafts;
  std::vector<double> accept_uniforms;
  double draw_uniform;

 private:
  bool one_hot() const { return problem_.uses("one_hot_drafts"); }

  const Problem& problem_;
  Index request_;
};

std::span<const std::int32_t> emitted_by(const Problem& problem, Index request) {
  const Tensor& out = problem.tensor("out");
  return {problem.data<std::int32_t>(out, {request}), static_cast<std::size_t>(out.shape[1])};
}

// It follows the kernel's own choices, so that either side of a close call passes.
std::optional<Explanation> find_mistake(const DraftChain& chain, std::span<const std::int32_t> got,
                                        Index vocabulary) {
  const auto end = std::ranges::find(got, -1);
  const auto is_token = [&](std::int32_t token) { return token >= 0 && token < vocabulary; };
  if (!std::all_of(got.begin(), end, is_token))
    return Explanation{"a token is outside the vocabulary",
                       fmt::format("expected 0 to {}", vocabulary - 1)};
  if (end == got.begin() || std::count(end, got.end(), -1) != got.end() - end)
    return Explanation{"a row is not some tokens and then -1", "expected at least one token"};
  const Index accepted = end - got.begin() - 1;
  for (Index i = 0; i < accepted; ++i) {
    if (chain.accepts(i) == false)
      return Explanation{"a draft is accepted wrongly", fmt::format("draft {} must be refused", i)};
    if (got[i] != chain.drafts[i])
      return Explanation{"an accepted draft is changed",
                         fmt::format("draft {} is token {}", i, chain.drafts[i])};
  }
  if (accepted < std::ssize(chain.drafts) && chain.accepts(accepted) == true)
    return Explanation{"a draft is refused wrongly",
                       fmt::format("draft {} must be accepted", accepted)};
  const Index token = got[accepted];
  const auto weights = chain.weights(accepted);
  const auto drawn = ref::draw_token(weights, chain.draw_uniform);
  if (!drawn) {
    if (chain.target(accepted)[token] > 0) return {};
    return Explanation{"a token of probability 0 is drawn", "the draft leaves no residual"};
  }
  if (weights[token] > 0 && token >= drawn->first && token <= drawn->last) return {};
  return Explanation{
      weights[token] > 0 ? "the wrong token is drawn" : "a token of probability 0 is drawn",
      fmt::format("the uniform {:.9g} draws token {}", chain.draw_uniform, drawn->exact)};
}

class SamplingExpectation final : public Expectation {
 public:
  explicit SamplingExpectation(const Problem& problem)
      : batch_(problem.tensor("out").shape[0]),
        vocabulary_(problem.tensor("target_probs").shape[2]) {
    const auto is_uniform = [](double u) { return u >= 0 && u < 1; };
    for (Index request = 0; request < batch_; ++request) {
      const DraftChain chain(problem, request);
      if (std::ranges::min(chain.drafts) < 0 || std::ranges::max(chain.drafts) >= vocabulary_)
        throw BadInput("draft_tokens: expected tokens below {} for request {}, got [{}]",
                       vocabulary_, request, fmt::join(chain.drafts, ", "));
      if (!std::ranges::all_of(chain.accept_uniforms, is_uniform) ||
          !is_uniform(chain.draw_uniform))
        throw BadInput("accept_uniforms and draw_uniforms: request {} has one outside [0, 1)",
                       request);
    }
  }

  Judgement judge(const Problem& before, const Problem& after) const override {
    Judgement judgement;
    Index wrong = 0;
    for (Index request = 0; request < batch_; ++request) {
      const auto got = emitted_by(after, request);
      const auto mistake = find_mistake(DraftChain(before, request), got, vocabulary_);
      if (!mistake || wrong++ > 0) continue;
      const bool unwritten = std::ranges::equal(got, emitted_by(before, request)) && got[0] != 0;
      judgement = {
          endless_share,
          Finding{unwritten ? "unwritten_output" : "wrong_value",
                  unwritten ? "out is not written" : mistake->cause,
                  fmt::format("wrong value: {}: out at request {} is [{}]; {}", mistake->cause,
                              request, fmt::join(got, ", "), mistake->detail),
                  {{"tensor", "out"}, {"request", request}}}};
    }
    if (judgement.finding) count_rows(*judgement.finding, wrong, batch_);
    return judgement;
  }

  std::vector<std::uint64_t> digests(const Problem& after) const override {
    std::vector<std::uint64_t> hashes(batch_);
    for (Index request = 0; request < batch_; ++request) {
      const auto got = emitted_by(after, request);
      hashes[request] = digest(0, std::vector<double>(got.begin(), got.end()));
    }
    return hashes;
  }

 private:
  Index batch_;
  Index vocabulary_;
};

}  // namespace

std::unique_ptr<Expectation> expect_sampled(const Problem& problem) {
  return std::make_unique<SamplingExpectation>(problem);
}

}  // namespace kvgate::harness
