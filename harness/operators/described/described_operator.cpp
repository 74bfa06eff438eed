// An operator that gets its tensors, its data and its judge from its definition.

#include <algorithm>
#include <mutex>
#include "harness/cases/described.hpp"
#include "harness/cases/lengths.hpp"
#include "harness/core/error.hpp"
#include "harness/operators/described/expectation.hpp"
#include "harness/operators/described/tensors.hpp"
#include "harness/operators/described/wrapped.hpp"

namespace kvgate::harness {
namespace {

constexpr Index small_edge_bytes = Index{4} << 20;

class DescribedOperator final : public Operator {
 public:
  DescribedOperator(Definition definition, const kvgate_operator* native)
      : Operator(definition.description), definition_(std::move(definition)), reference_(native) {}

  std::string why_invalid(const Case& c) const override {
    if (wrapped() != nullptr) {
      if (auto why = inner(c).why_invalid(); !why.empty()) return why;
      if (c.has("q") && c.text("q") == "fp8" && !definition_.before.empty())
        return "a step cannot change an FP8 q";
    }
    return why_shapes_invalid(definition_, c);
  }

  Problem lay_out(const Case& c, const Conventions& conventions) const override {
    Problem problem = wrapped() != nullptr ? wrapped()->lay_out(inner(c), conventions) : Problem();
    problem.op = name();
    lay_out_tensors(problem, definition_, c);
    return problem;
  }

  void fill(const Case& c, const Problem& problem) const override {
    if (wrapped() != nullptr) wrapped()->fill(inner(c), problem);
    fill_tensors(problem, definition_, c);
  }

  std::unique_ptr<Expectation> expect(const Problem& problem, const Declaration& declaration,
                                      double max_flops) const override {
    if (wrapped() == nullptr) return expect_described(definition_, reference_, problem);
    return expect_wrapped(definition_, reference_, problem, declaration, max_flops);
  }

  // Each size at its least, and one step to either side of its own or of a tile; and padding.
  std::vector<std::vector<Pairs>> edges(const Case& c) const override {
    if (wrapped() != nullptr) return wrapped()->edges(inner(c));
    std::vector<std::vector<Pairs>> all;
    const Index limit = std::max(small_edge_bytes, 2 * lay_out(c, {}).live_bytes());
    const auto add = [&](const Pairs& change) {
      const auto edge = c.changed(change);
      if (edge && lay_out(*edge, {}).live_bytes() <= limit) all.push_back({change});
    };
    for (const Axis& axis : axes()) {
      if (!axis.integers || axis.role > AxisRole::tile) continue;
      const auto [least, most, step] = *axis.integers;
      for (const Index value :
           {least, c.integer(axis.name) - step, c.integer(axis.name) + step, round_up(33, step)}) {
        add({{axis.name, std::to_string(value)}});
      }
    }
    if (c.has("holes")) add({{"holes", "on"}, {c.axis(AxisRole::requests), "5"}});
    return all;
  }

  std::string why_not_split(const Case& c, const Placement& placement) const override {
    if (wrapped() != nullptr || placement.merges()) return "the operator " + name();
    const bool by_heads = placement.kind == Placement::Kind::heads;
    const auto& axis = c.axis(by_heads ? AxisRole::heads : AxisRole::requests);
    for (const auto& spec : description().tensors) {
      const bool written = spec.role == TensorRole::output || spec.role == TensorRole::state;
      if (written && !spec.dim_of(axis))
        return spec.name + ", which has no such dim to be cut along";
    }
    if (by_heads && c.integer(axis) % placement.devices != 0) return axis + "=" + c.text(axis);
    if (!c.is_default("views")) return "views=" + c.text("views");
    return c.has("order") && c.text("order") == "huge" ? "order=huge" : "";
  }

 private:
  const Operator* wrapped() const { return definition_.wrapped; }

  Case inner(const Case& c) const {
    Case unwrapped(*wrapped());
    for (const Axis& axis : wrapped()->axes()) {
      if (!c.is_default(axis.name) && axis.name != "placement" && axis.name != "gpus") {
        unwrapped = unwrapped.with(axis.name, c.text(axis.name));
      }
    }
    return unwrapped;
  }

  Definition definition_;
  Reference reference_;
};

}  // namespace

const Operator& add_described_operator(const std::string& json, const kvgate_operator* native) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  auto op = std::make_unique<DescribedOperator>(Definition::parse(json), native);
  const Description description = op->description();
  if (const auto why = Case(*op).why_invalid(); !why.empty()) {
    throw BadInput("the operator {}, at its defaults: {}", description.name, why);
  }
  Operators::add(std::move(op));
  const Operator& added = Operators::find(description.name);
  if (added.description().hash != description.hash) {
    throw BadInput("the operator {} is defined twice, in different ways", description.name);
  }
  return added;
}

}  // namespace kvgate::harness
