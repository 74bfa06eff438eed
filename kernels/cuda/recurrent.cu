// The recurrent operators. A warp has four rows of one head's state, and a thread one channel of a
// convolution.
#include "common/recurrent/convolution.hpp"
#include "common/recurrent/delta_rule.hpp"
#include "common/recurrent/ssm.hpp"
#include "cuda/kernel.cuh"

namespace kvgate::kernels::cuda {
namespace {

using namespace recurrent;

template <class Rule>
__global__ void __launch_bounds__(block_threads) advance_tiles(const __grid_constant__ Rule rule) {
  const int64_t task = int64_t{blockIdx.x} * block_warps + threadIdx.x / warp_lanes;
  if (task < rule.template tasks<WarpLanes>()) advance_rows<WarpLanes>(rule, task);
}

__global__ void __launch_bounds__(block_threads)
    convolve_channels(const __grid_constant__ Convolution rule) {
  const int64_t task = int64_t{blockIdx.x} * block_threads + threadIdx.x;
  if (task < rule.tasks()) convolve_channel(rule, task);
}

template <class Rule>
void advance(const Call& call, const Rule& rule) {
  const int64_t blocks = divide_up(rule.template tasks<WarpLanes>(), block_warps);
  launch(advance_tiles<Rule>, {blocks, block_threads}, call, rule);
}

void advance(const Call& call, const Convolution& rule) {
  launch(convolve_channels, {divide_up(rule.tasks(), block_threads), block_threads}, call, rule);
}

template <class Rule>
struct Recurrent {
  Needs query(const Call& call) {
    [[maybe_unused]] const Rule valid(call);
    return {};
  }

  void plan(const Call& call) { check_slots(call, Rule(call)); }
  void run(const Call& call) { advance(call, Rule(call)); }
};

template <class Rule>
bool add_recurrent() {
  static const std::string features = features_with(Rule::own_features);
  return add<Recurrent<Rule>>(Rule::op, features.c_str(), "determinism=batch_invariant");
}

const bool recurrent_added =
    add_recurrent<DeltaRule>() && add_recurrent<Ssm>() && add_recurrent<Convolution>();

}  // namespace
}  // namespace kvgate::kernels::cuda
