#include <algorithm>
#include <limits>

#include "harness/checks/check.hpp"
#include "harness/checks/variant.hpp"

namespace kvgate::harness {
namespace {

// Pages of a few bytes would need ids that no table can hold.
bool has_too_many_pages(const Case& c) {
  return std::ranges::any_of(c.op().lay_out(c, {}).tensors, [](const Tensor& tensor) {
    return tensor.shape.front() > std::numeric_limits<std::int32_t>::max();
  });
}

// For each axis of this role, the change that puts elements furthest apart.
std::vector<Pairs> spreading(const Case& c, AxisRole role) {
  std::vector<Pairs> changes;
  for (const Axis& axis : c.op().axes()) {
    if (axis.role == role && !axis.spread.empty()) changes.push_back({{axis.name, axis.spread}});
  }
  return changes;
}

std::optional<Case> on_a_huge_pool(const Case& c) {
  const auto changes = spreading(c, AxisRole::schedule);
  return changes.empty() ? std::nullopt : c.changed(changes.front());
}

class Huge : public Check {
 public:
  Huge()
      : Check({.name = "huge",
               .help = "pages and output rows on both sides of offsets 2^31 and 2^32",
               .rank = 40,
               .crash_hint =
                   "with a pool of over 2^32 bytes, as when an offset is computed in 32 bits"}) {}

  std::string why_not(const Case& c) const override {
    if (auto why = why_not_varied(c); !why.empty()) return why;
    const auto huge = on_a_huge_pool(c);
    if (!huge) return "the operator has no index into a pool";
    return has_too_many_pages(*huge) ? "a pool that large would have over 2^31 rows" : "";
  }

  void run(Trial& trial) const override {
    require_right_baseline(trial);
    const auto huge = on_a_huge_pool(trial.c()).value_or(trial.c());
    trial.kernel().lay_out(huge);
    // Rows spread out only where they have gaps, and a wide page stride overflows at a low page id.
    const auto strided = adapted(trial.kernel(), huge, spreading(huge, AxisRole::layout));
    if (run_variants(trial, {huge, strided}, Variant::Answer::same) == 0 && huge != trial.c()) {
      throw NotSupported("the kernel does not run on a huge pool");
    }
  }
};

const bool huge_added = Checks::add(std::make_unique<Huge>());

}  // namespace
}  // namespace kvgate::harness
