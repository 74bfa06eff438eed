// The delta rule and Mamba-2. A block keeps some rows of one head's state in registers, and takes
// them through all of a request's tokens.
#pragma once

#include "gpu/launch.hpp"
#include "ptx/sm80/shared_memory.cuh"
#include "recurrent/tile.cuh"

namespace kvgate::kernels::recurrent::tuned {
// Each library compiles its own for its GPUs, and an engine may link both.
namespace {

template <class Code, bool kTransposed>
__global__ void __launch_bounds__(kThreads, 768 / kThreads)
    advance_states(const __grid_constant__ Params params) {
  const Step& step = params.step;
  const Place place{params.first_request + static_cast<int>(blockIdx.z),
                    static_cast<int>(blockIdx.y),
                    static_cast<int>(blockIdx.x) * params.block_rows()};
  const Request request = step.request(place.request);
  const int source = step.slot(place.request, not_hoisted(step.last_accepted(place.request)));
  if (request.tokens == 0) return;

  // In each round, every warp prepares one token for all of them. The first round's inputs go ahead
  // of the state, or they would come last and no warp could start sooner. Blocks start from
  // different warps, so that one token's work is spread over the schedulers.
  const int turn = static_cast<int>((warp_index() + blockIdx.x + blockIdx.y) % kWarps);
  TokenInputs inputs;
  if (turn < request.tokens) inputs.load(params, place, request, turn);
  Tile<Code, kTransposed> tile(params, place);
  tile.fetch(source);
  if (step.is_padding(source)) return;
  Coefficients* const round = &dynamic_shared<Coefficients>();
  if (turn < request.tokens) inputs.publish(params, round[turn]);
  __syncthreads();
  tile.widen_fetched();
#pragma unroll 1
  for (int t = 0; t < request.tokens; ++t) {
    if (t > 0 && t % kWarps == 0) {
      __syncthreads();
      if (t + turn < request.tokens) {
        TokenInputs later;
        later.load(params, place, request, t + turn);
        later.publish(params, round[turn]);
      }
      __syncthreads();
    }
    const Coefficients& token = round[t % kWarps];
    tile.advance(token);
    if (!step.is_padding(token.target)) tile.store(token.target);
    tile.write_output(token, request.token(t));
  }
}

template <class Code>
auto kernel_for(const Params& params) {
  return params.transposed() ? advance_states<Code, true> : advance_states<Code, false>;
}

inline void run(Params params, cudaStream_t stream) {
  const Step& step = params.step;
  const auto kernel =
      step.pool.dtype == KVGATE_F32 ? kernel_for<float>(params) : kernel_for<uint16_t>(params);
  if (params.heads == 0) return;
  for (; params.first_request < step.batch; params.first_request += kMostGridSide) {
    launch(kernel,
           {.grid = dim3(divide_up(params.rows, params.block_rows()), params.heads,
                         smaller(step.batch - params.first_request, kMostGridSide)),
            .threads = kThreads,
            .shared_bytes = sizeof(Coefficients) * smaller(step.most_tokens, kWarps),
            .stream = stream},
           params);
  }
}

}  // namespace
}  // namespace kvgate::kernels::recurrent::tuned
