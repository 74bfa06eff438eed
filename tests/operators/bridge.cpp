// A C interface to cases, judges and number formats, for operator_calls.py. Replies are Python
// literals.
#include <fmt/core.h>

#include <algorithm>

#include "harness/cases/operator.hpp"
#include "references/formats.hpp"

namespace {

using namespace kvgate::harness;
using kvgate::ref::Format;

struct Trial {
  Problem before;
  Problem after;
  std::unique_ptr<Expectation> expectation;
};

Trial trial;

// No message holds a double quote.
std::string literal(const std::string& text) { return '"' + text + '"'; }
std::string literal(const Scalar& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return literal(*text);
  return std::visit([](const auto& number) { return fmt::format("{}", number); }, value);
}

template <class Range, class Write>
std::string each(const Range& items, Write write) {
  std::string text;
  for (const auto& item : items) text += write(item) + ",";
  return text;
}

template <class Range>
std::string numbers(const Range& items) {
  return "[" + each(items, [](auto number) { return std::to_string(number); }) + "]";
}

std::string describe(const Problem& problem) {
  const auto tensor = [&](const Tensor& t) {
    return fmt::format("'{}':('{}',{},{},{},{})", t.name, dtype_name(t.dtype), numbers(t.shape),
                       numbers(t.strides), reinterpret_cast<std::uintptr_t>(problem.data(t)),
                       t.span());
  };
  const auto scalar = [](const auto& s) { return literal(s.first) + ":" + literal(s.second); };
  return fmt::format("({{{}}},{{{}}},[{}])", each(problem.tensors, tensor),
                     each(problem.scalars, scalar),
                     each(problem.features, [](const auto& name) { return literal(name); }));
}

template <class Answer>
const char* reply(Answer answer) {
  static std::string text;
  try {
    text = answer();
  } catch (const BadInput& error) {
    text = literal(std::string(error.what()));
  }
  return text.c_str();
}

}  // namespace

extern "C" {

// Replaces the last case. The reply is (tensors, scalars, features), or why the case is invalid.
const char* open_case(const char* id, const char* declaration, double max_flops) {
  return reply([&] {
    const Case c = Case::parse(id);
    const Conventions conventions{Declaration().with(declaration)};
    trial.before = c.op().generate(c, conventions);
    trial.after = trial.before.with_own_outputs();
    trial.expectation = c.op().expect(trial.before, conventions.declaration, max_flops);
    return describe(trial.after);
  });
}

// (share of the bound, kind, cause, message, digests)
const char* judge_case() {
  return reply([] {
    const Judgement judgement = trial.expectation->judge(trial.before, trial.after);
    const Finding finding = judgement.finding.value_or(Finding{});
    return fmt::format("({},{},{},{},{})", judgement.bound_share, literal(finding.kind),
                       literal(finding.cause), literal(finding.message),
                       numbers(trial.expectation->digests(trial.after)));
  });
}

void decode_all(Format format, const std::uint32_t* codes, std::size_t count, double* to) {
  std::transform(codes, codes + count, to, [=](auto code) { return decode(format, code); });
}

void encode_all(Format format, const double* values, std::size_t count, std::uint32_t* to) {
  std::transform(values, values + count, to, [=](double value) { return encode(format, value); });
}
}
