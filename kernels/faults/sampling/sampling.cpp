// token_filter and rejection_sampling: a block per request.
#include "common/sampling/rejection.hpp"
#include "common/sampling/token_filter.hpp"
#include "faults/runtime/planted.hpp"

namespace KVGATE_FAULTS {
namespace {

static_assert(sampling::RowTeam::threads == team::threads);

struct FilterRows {
  using Shared = NothingShared;
  Fault fault;
  sampling::TokenFilter args;

  KVGATE_TEAM void operator()(Shared& /*shared*/, int64_t row) const {
    sampling::TokenFilter seen = args;
    if (fault == Fault::rows_taken_as_dense) seen.scores_stride = args.vocabulary;
    sampling::sample_row<sampling::RowTeam>(seen, row);
  }
};

// It trusts the target's row to sum to 1, and ends on the vocabulary's last token if it does not.
struct TrustingDraw {
  KVGATE_TEAM double total(double sum, bool residual) const { return residual ? sum : 1; }
  KVGATE_TEAM int fallback(int /*last_possible*/, int vocabulary) const { return vocabulary - 1; }
};

struct SampleChains {
  using Shared = NothingShared;
  Fault fault;
  sampling::Rejection args;

  KVGATE_TEAM void operator()(Shared& /*shared*/, int64_t request) const {
    if (fault == Fault::last_token_fallback) {
      sampling::sample_row<sampling::RowTeam>(args, request, TrustingDraw{});
    } else {
      sampling::sample_row<sampling::RowTeam>(args, request);
    }
  }
};

template <class Step>
class Sampling : public Planted {
 public:
  using Planted::Planted;

  static Claims claims() { return {Args::op, Args::features, "determinism=batch_invariant"}; }

  Needs query(const Call& call) {
    [[maybe_unused]] const Args valid(call);
    return {};
  }

  void run(const Call& call) {
    const Args args(call);
    launch(queue_of(call, args.device), {args.batch, args.work()}, Step{switches().fault, args});
  }

 private:
  using Args = decltype(Step::args);
};

const bool sampling_planted = [] {
  using Filter = Sampling<FilterRows>;
  using Chains = Sampling<SampleChains>;
  plant<Filter>(Filter::claims(), {KVGATE_FAULT(none), KVGATE_FAULT(rows_taken_as_dense)});
  // Its cut is a threshold on the score, as the sound kernel's is.
  plant<Filter>(Filter::claims().declaring("ties=first"), {KVGATE_FAULT(ties_all_kept)});
  plant<Chains>(Chains::claims(), {KVGATE_FAULT(none), KVGATE_FAULT(last_token_fallback)});
  return true;
}();

}  // namespace
}  // namespace KVGATE_FAULTS
