// Mistakes in the scores: an option that is ignored, a mask that is off, a wrong scale.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "harness/operators/attention/evidence.hpp"
#include "harness/operators/attention/paged_inputs.hpp"

namespace kvgate::harness {
namespace {

struct Change {
  const char* cause;
  // False if the mistake makes no difference to this row.
  bool (*apply)(ref::Attention&, ref::Query&);
};

// Moves the causal edge, and leaves the window's where it is.
bool see_up_to(ref::Attention& attention, ref::Query& query, Index key) {
  if (query.position >= key || key >= attention.keys) return false;
  const Index first = attention.first_key(query);
  attention.horizon = {.window = first > 0 ? key - first + 1 : 0};
  query.position = key;
  return true;
}

constexpr std::array<Change, 8> changes{{
    {"the sinks are ignored",
     [](auto&, auto& q) { return std::isfinite(std::exchange(q.sink, -ref::infinity)); }},
    {"the soft cap is ignored", [](auto& a, auto&) { return std::exchange(a.softcap, 0) != 0; }},
    {"ALiBi is ignored", [](auto&, auto& q) { return std::exchange(q.slope, 0) != 0; }},
    {"the tree mask is replaced by the causal one",
     [](auto&, auto& q) { return !std::exchange(q.tree, {}).empty(); }},
    {"chunks are ignored", [](auto& a, auto&) { return std::exchange(a.horizon.chunk, 0) != 0; }},
    {"a chunk is taken for a window",
     [](auto& a, auto&) { return std::exchange(a.horizon, {a.horizon.chunk}).chunk != 0; }},
    {"a query sees keys after its own",
     [](auto& a, auto& q) { return see_up_to(a, q, q.position + 1); }},
    {"a query sees keys after its own",
     [](auto& a, auto& q) { return see_up_to(a, q, a.keys - 1); }},
}};

// Keys behind the window hold large values, so one of them can look like many.
std::optional<Explanation> explain_by_window(const Evidence& evidence) {
  const ref::Attention given = evidence.attention();
  const Index window = given.horizon.window;
  const Index first = given.first_key(given.queries.front());
  if (window == 0 || first == 0) return std::nullopt;
  std::vector<std::string> causes;
  const auto try_more = [&](Index keys, const std::string& cause) {
    if (keys == 0 || std::ranges::count(causes, cause) > 0) return;
    ref::Attention attention = given;
    attention.horizon.window += keys;
    if (evidence.matches(evidence.ask(attention))) causes.push_back(cause);
  };
  try_more(1, "the window is one key too long");
  if (const auto* paged = dynamic_cast<const PagedInputs*>(&evidence.inputs))
    try_more(first % paged->k().page_size, "the window starts at a page's edge");
  try_more(first, "the window is ignored");
  if (causes.empty()) return std::nullopt;
  if (causes.size() == 1) return Explanation{causes.front()};
  return Explanation{"keys behind the window are seen", join(causes, ", or ")};
}

struct Factor {
  double value;
  std::string cause;
};

// What misusing the scale tensor of this name would multiply by.
void add_factors(std::vector<Factor>& factors, const Evidence& evidence, const std::string& name) {
  const Problem& problem = evidence.inputs.problem();
  const Tensor* scales = problem.find(name);
  if (scales == nullptr) return;
  const Index head = evidence.row.head * scales->shape[0] / evidence.inputs.index().heads();
  const double scale = head_parameter(problem, name, head, 1);
  factors.push_back({1 / scale, name + " is not applied"});
  factors.push_back({scale, name + " is applied twice"});
  if (head == 0) return;
  factors.push_back({head_parameter(problem, name, 0, 1) / scale, name + " is that of head 0"});
}

std::vector<Factor> score_factors(const Evidence& evidence, const ref::Attention& attention) {
  const Problem& problem = evidence.inputs.problem();
  std::vector<Factor> factors{{1, ""}};
  for (const char* name : {"k_scale", "kv_scale", "q_scale"}) add_factors(factors, evidence, name);
  if (problem.uses("q_fp8")) {
    // Those of the cache come first, and q has as many.
    factors.push_back({factors[1].value * factors[1 + factors.size() / 2].value,
                       "the scales of q and K are not applied"});
  }
  if (problem.uses("kv_e4m3_fnuz")) {
    factors.push_back({problem.uses("q_fp8") ? 4.0 : 2.0, "E4M3 FNUZ is read as E4M3"});
  }
  factors.push_back({std::numbers::ln2, "exponentials are taken in base 2"});
  factors.push_back({std::numbers::log2e, "scores meant for base 2 are taken in base e"});
  factors.push_back({1 / attention.scale, "the softmax scale is not applied"});
  factors.push_back({attention.scale, "the softmax scale is applied twice"});
  factors.push_back({1 / (attention.scale * std::sqrt(attention.queries.front().q.size())),
                     "the softmax scale is D^-0.5 and not the given one"});
  return factors;
}

std::string name_output_factor(const Evidence& evidence, double factor) {
  std::vector<Factor> factors;
  for (const char* name : {"v_scale", "kv_scale"}) add_factors(factors, evidence, name);
  if (evidence.inputs.problem().uses("kv_e4m3_fnuz")) {
    factors.push_back({2, "E4M3 FNUZ is read as E4M3"});
  }
  for (const auto& [value, cause] : factors) {
    if (std::abs(factor / value - 1) < 0.01) return cause;
  }
  return "a row is a multiple of its answer";
}

ref::AttentionRow ask_scaled(const Evidence& evidence, double factor) {
  ref::Attention attention = evidence.attention();
  attention.scale *= factor;
  return evidence.ask(attention);
}

// Newton's method on the logarithm of the scale, whose derivative the reference gives.
std::optional<Explanation> fit_scale(const Evidence& evidence) {
  constexpr int steps = 5;
  double factor = 1;
  ref::AttentionRow other = evidence.answer;
  for (int i = 0; i < steps; ++i) {
    const double step =
        (dot(evidence.got, other.tilt) - dot(other.out, other.tilt)) / dot(other.tilt, other.tilt);
    if (!std::isfinite(step) || std::abs(step) < 1e-4) break;
    factor *= std::exp(std::clamp(step, -0.5, 0.5));
    other = ask_scaled(evidence, factor);
  }
  // The factor was fitted to rounded outputs, and is only as exact as they are.
  const double slack = ref::unit_roundoff(evidence.arithmetic.output) / 2;
  for (std::size_t d = 0; d < other.bound.size(); ++d) {
    other.bound[d] += slack * std::abs(other.tilt[d]);
  }
  // Where two keys carry a row, any error in their scores looks like another scale.
  if (!evidence.matches(other) || !evidence.others_share_factor(factor)) return std::nullopt;
  return Explanation{"the softmax scale is off by a constant factor",
                     fmt::format("{:.3g} times the given one", factor), "wrong_gain"};
}

}  // namespace

std::optional<Explanation> explain_by_masks(const Evidence& evidence) {
  for (const auto& [cause, apply] : changes) {
    ref::Attention attention = evidence.attention();
    if (apply(attention, attention.queries.front()) && evidence.matches(evidence.ask(attention))) {
      return Explanation{cause};
    }
  }
  return explain_by_window(evidence);
}

// Very large scales all give much the same answer, so the nearest one wins.
std::optional<Explanation> explain_by_scales(const Evidence& evidence) {
  std::optional<Explanation> best;
  double nearest = ref::infinity;
  for (const auto& [value, cause] : score_factors(evidence, evidence.attention())) {
    const auto other = cause.empty() ? evidence.answer : ask_scaled(evidence, value);
    // A kernel that mishandles K's scale may do the same to V's.
    const double factor = dot(evidence.got, other.out) / dot(other.out, other.out);
    const double off = distance(evidence.got, other.out, factor);
    if (!evidence.matches(other, factor) || off >= nearest) continue;
    const std::string second = name_output_factor(evidence, factor);
    if (cause.empty()) return Explanation{second, fmt::format("{:.3g} times the answer", factor)};
    nearest = off;
    best = {cause, second == cause || evidence.matches(other) ? "" : "also, " + second};
  }
  return best ? best : fit_scale(evidence);
}

}  // namespace kvgate::harness
