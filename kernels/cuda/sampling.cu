// token_filter and rejection_sampling: a block per request.
#include "common/sampling/rejection.hpp"
#include "common/sampling/token_filter.hpp"
#include "cuda/kernel.cuh"

namespace kvgate::kernels::cuda {
namespace {

using namespace sampling;

template <class Args>
__global__ void __launch_bounds__(RowTeam::threads) sample_rows(const __grid_constant__ Args args) {
  sample_row<RowTeam>(args, blockIdx.x);
}

template <class Args>
struct Sampling {
  Needs query(const Call& call) {
    [[maybe_unused]] const Args valid(call);
    return {};
  }

  void run(const Call& call) {
    const Args args(call);
    launch(sample_rows<Args>, {args.batch, RowTeam::threads}, call, args);
  }
};

template <class Args>
bool add_sampling() {
  return add<Sampling<Args>>(Args::op, Args::features, "determinism=batch_invariant");
}

const bool sampling_added = add_sampling<TokenFilter>() && add_sampling<Rejection>();

}  // namespace
}  // namespace kvgate::kernels::cuda
