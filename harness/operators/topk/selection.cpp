#include "harness/checks/check.hpp"
#include "harness/checks/variant.hpp"

namespace kvgate::harness {
namespace {

// More scores than a block's shared memory holds, so that no buffer of candidates is enough.
constexpr Index row_past_16_bits = 65537;

class SelectionCheck : public Check {
 public:
  SelectionCheck()
      : Check({"selection", "top-k on tied, close, extreme and NaN scores, and a long row", 15}) {}

  std::string why_not(const Case& c) const override {
    return c.op().name() == "topk" ? why_not_varied(c) : "it is for topk";
  }

  void run(Trial& trial) const override {
    require_right_baseline(trial);
    Kernel& kernel = trial.kernel();
    std::vector<Case> cases;
    for (const char* data : {"close", "narrow", "ties", "rising", "extreme", "nan"}) {
      cases.push_back(adapted(kernel, trial.c(), {{{"data", data}}}));
    }
    const auto one_row =
        with_requests(kernel, adapted(kernel, trial.c(), {{{"tokens", "1"}}}), {row_past_16_bits});
    for (const char* data : {"close", "ties"}) {
      cases.push_back(adapted(kernel, one_row, {{{"data", data}}}));
    }
    run_variants(trial, cases, Variant::Answer::own);
  }
};

const bool selection_added = Checks::add(std::make_unique<SelectionCheck>());

}  // namespace
}  // namespace kvgate::harness
