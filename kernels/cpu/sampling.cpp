// token_filter and rejection_sampling: each task is one request.
#include "common/sampling/rejection.hpp"
#include "common/sampling/token_filter.hpp"
#include "cpu/kernel.hpp"

namespace kvgate::kernels::cpu {
namespace {

using namespace sampling;

template <class Args>
struct Sampling {
  Needs query(const Call& call) {
    [[maybe_unused]] const Args valid(call);
    return {};
  }

  void run(const Call& call) {
    const Args args(call);
    launch(call, args.device, [args] {
      parallel_for(args.batch, args.work(), [&](int64_t row) { sample_row<RowTeam>(args, row); });
    });
  }
};

template <class Args>
bool add_sampling() {
  return add<Sampling<Args>>(Args::op, Args::features, "determinism=batch_invariant");
}

const bool sampling_added = add_sampling<TokenFilter>() && add_sampling<Rejection>();

}  // namespace
}  // namespace kvgate::kernels::cpu
