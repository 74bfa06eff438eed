// The MLA kernel. docs/mma.md describes its schedule.
#pragma once

#include "gpu/launch.hpp"
#include "mma/mla/products.cuh"
#include "split/pieces.cuh"

namespace kvgate::kernels::mma::mla {

template <class F, int kBlockQueries>
struct Block {
  static constexpr int kCrews = crews(kBlockQueries);
  static constexpr int kOctets = kBlockQueries / kCrews / 8;  // Of a crew.
  static constexpr int kThreads = block_threads(kBlockQueries);
  static constexpr int kStages = stages(F::kKeys, kBlockQueries);

  Stage<F> ring[kStages];
  Octet octets[kCrews][kOctets];

  // If there are any, a thread's parked operands follow, a block's threads apart.
  __device__ uint4* parked() { return reinterpret_cast<uint4*>(this + 1) + threadIdx.x; }
};

template <class F, int kBlockQueries>
__device__ void attend(const Params& params, const Piece& piece) {
  using Shared = Block<F, kBlockQueries>;
  constexpr int kStages = Shared::kStages;
  const int first_tile = piece.first_tile, end_tile = piece.end_tile;
  const Row row(params, piece.row);
  const int block_first = params.team.remainder(static_cast<int>(blockIdx.x)) * kBlockQueries;
  if (block_first >= row.tokens.count * params.args.heads) return;

  Shared& shared = dynamic_shared<Shared>();
  const int crew = Shared::kCrews == 1 ? 0 : warp_index() / kCrewWarps;
  const int share = warp_index() % kCrewWarps;
  const int first = block_first + crew * 8 * Shared::kOctets;
  auto& octets = shared.octets[crew];
  const bool has_octet = Shared::kOctets == kCrewWarps || share < Shared::kOctets;

  // Start every load before waiting for any.
  Loader<F, Shared::kThreads, kStages> loader(params, piece, row, shared.ring);
  Products<F, kBlockQueries> products(params, row, first, share, shared.parked());
  Softmax<F> softmax(params, piece, row, first + 8 * share + fragment_row());
  wait_async_copies<kStages - 2>();
  __syncthreads();

  int stage = 0;
#pragma unroll 1
  for (int tile = first_tile; tile < end_tile; ++tile) {
    // Multiply the queries with the keys. The tensor cores are idle between the two barriers, so
    // all that does not need the products is done here.
    const int visible = softmax.visible(shared.ring[stage], tile * kTileKeys);
    const auto source = loader.next();
    products.multiply_keys(shared.ring[stage], octets);
    __syncthreads();

    // Turn the products into weights. Every warp has now finished with the last tile's stage.
    const float4 scores = has_octet ? softmax.gather(octets[share]) : float4{};
    loader.refill(shared.ring[(stage == 0 ? kStages : stage) - 1], source);
    if (has_octet) softmax.weigh(scores, visible, octets[share]);

    // The barrier that publishes them publishes the next tile too.
    wait_async_copies<kStages - 2>();
    __syncthreads();
    products.add_values(shared.ring[stage], octets);
    stage = stage + 1 == kStages ? 0 : stage + 1;
  }

  const Row again(params, piece.row);
  if (has_octet) softmax.finish(again, octets[share]);
  wait_async_copies<0>();
  __syncthreads();
  products.store(again, first, piece.slot, octets);
}

template <class F, int kBlockQueries>
__global__ void __launch_bounds__(block_threads(kBlockQueries), 2 / crews(kBlockQueries))
    mla_kernel(const __grid_constant__ Params params) {
  for_each_piece(params.schedule.pieces, params.team.quotient(static_cast<int>(blockIdx.x)),
                 [&](const Piece& piece) { attend<F, kBlockQueries>(params, piece); });
}

template <class F, int kBlockQueries>
void launch_blocks(const Params& params, cudaStream_t stream) {
  using Shared = Block<F, kBlockQueries>;
  constexpr std::size_t kParked = parks_queries(F::kKeys, kBlockQueries) ? 2 * sizeof(uint4) : 0;
  constexpr std::size_t kBytes = sizeof(Shared) + kParked * Shared::kThreads;
  static_assert(kBytes == shared_bytes(F::kKeys, kBlockQueries) && Shared::kStages >= 3);
  launch(mla_kernel<F, kBlockQueries>,
         {.grid = dim3(params.schedule.workers * params.team.value()),
          .threads = Shared::kThreads,
          .shared_bytes = kBytes,
          .stream = stream},
         params);
}

template <Keys kKeys, class Element>
void launch_format(const Params& params, cudaStream_t stream) {
  using F = Format<kKeys, Element>;
  if (params.block_queries == 16) return launch_blocks<F, 16>(params, stream);
  if (params.block_queries == 32) return launch_blocks<F, 32>(params, stream);
  launch_blocks<F, 64>(params, stream);
}

}  // namespace kvgate::kernels::mma::mla
