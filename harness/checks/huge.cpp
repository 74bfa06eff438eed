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

class Huge : public Check {
 public:
  Huge()
      : Check({.name = "huge",
               .help = "pages and output rows on both sides of offsets 2^31 and 2^32",
               .rank = 40,
               .crash_hint =
                   "with a pool of over 2^32 bytes, as when an offset is computed in 32 bits"}) {}

  bool applies(const Case& c) const override {
    return c.has("order") && !has_too_many_pages(c.with("order", "huge"));
  }

  void run(Trial& trial) const override {
    require_right_baseline(trial);
    const auto huge = trial.c().with("order", "huge");
    trial.kernel().lay_out(huge);
    // Rows spread out only where they have gaps, and a wide page stride overflows at a low page id.
    const auto strided =
        adapted(trial.kernel(), huge, {{{"views", "gapped"}}, {{"cache", "layers"}}});
    if (run_variants(trial, {huge, strided}, Variant::Answer::same) == 0 && huge != trial.c()) {
      throw NotSupported("the kernel does not run on a huge pool");
    }
  }
};

const bool huge_added = Checks::add(std::make_unique<Huge>());

}  // namespace
}  // namespace kvgate::harness
