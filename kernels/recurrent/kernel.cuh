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
  const MatrixStep& step = params.step;
  const int matrix = params.tiles.quotient(static_cast<int>(blockIdx.x));
  const Place place{params.heads.quotient(matrix), params.heads.remainder(matrix),
                    params.tiles.remainder(static_cast<int>(blockIdx.x)) * params.block_rows()};
  const Request request = step.request(place.request);
  const int source = step.slot(place.request, step.last_accepted(place.request));
  if (request.tokens == 0 || step.is_padding(source)) return;
  Tile<Code, kTransposed> tile(params, place);
  tile.fetch(source);

  // In each round, every warp prepares one token for all of them: the first while the state
  // travels. Blocks start from different warps, so that one token's work is spread over the
  // schedulers.
  const int turn = static_cast<int>((warp_index() + blockIdx.x) % kWarps);
  Coefficients* const round = &dynamic_shared<Coefficients>();
  for (int first = 0; first < request.tokens; first += kWarps) {
    if (first > 0) __syncthreads();
    if (first + turn < request.tokens)
      TokenInputs(params, place, request, first + turn).publish(params, round[turn]);
    __syncthreads();
    if (first == 0) tile.widen_fetched();
#pragma unroll 1
    for (int t = 0; t < min(kWarps, request.tokens - first); ++t) {
      tile.advance(round[t]);
      if (!step.is_padding(round[t].target)) tile.store(round[t].target);
      tile.write_output(round[t], request.token(first + t));
    }
  }
}

template <class Code>
auto kernel_for(const Params& params) {
  return params.transposed() ? advance_states<Code, true> : advance_states<Code, false>;
}

inline void run(const Params& params, cudaStream_t stream) {
  if (params.blocks() == 0) return;
  launch(params.step.pool.dtype == KVGATE_F32 ? kernel_for<float>(params)
                                              : kernel_for<uint16_t>(params),
         {.grid = dim3(params.blocks()),
          .threads = kThreads,
          .shared_bytes = sizeof(Coefficients) * smaller(params.step.most_tokens, kWarps),
          .stream = stream},
         params);
}

}  // namespace
}  // namespace kvgate::kernels::recurrent::tuned
