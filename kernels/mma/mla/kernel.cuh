// The MLA kernel. docs/mma.md describes its schedule.
#pragma once

#include "gpu/launch.hpp"
#include "mma/mla/products.cuh"
#include "ptx/sm80/barrier.cuh"
#include "split/pieces.cuh"

namespace kvgate::kernels::mma::mla {

template <class F, int kBlockQueries>
struct Block {
  static constexpr int kCrews = crews(kBlockQueries);
  static constexpr int kOctets = kBlockQueries / kCrews / 8;  // Of a crew.
  static constexpr int kThreads = block_threads(kBlockQueries);
  static constexpr int kStages = stages(F::kKeys, kBlockQueries);

  Ring<F, kStages, kThreads> ring;
  Exchange<F, kOctets> exchanges[kCrews];

  // If there are any, a thread's parked operands follow, a block's threads apart.
  __device__ uint4* parked() { return reinterpret_cast<uint4*>(this + 1) + threadIdx.x; }
};

// A crew meets twice in each tile: once the scores are there, and once the weights are. Two crews
// join the second meeting of the first with the first of the second. So one of them multiplies
// while the other weighs, and the ring needs no barrier of its own.
template <int kCrews>
class Meetings {
 public:
  __device__ explicit Meetings(int crew) : crew_(crew) {}

  __device__ void alone() const {
    if (kCrews == 1) return __syncthreads();
    if (crew_ == 0) return named_barrier_sync<kFirst>(kCrewThreads);
    named_barrier_sync<kSecond>(kCrewThreads);
  }

  __device__ void after_scores() const {
    if (crew_ == 0) return alone();
    unaligned_barrier_any(kBoth, 2 * kCrewThreads, false);
  }

  // Tells whether the condition holds in any thread of the crew.
  __device__ bool after_weights(bool condition) const {
    if constexpr (kCrews == 1) {
      return __syncthreads_or(condition) != 0;
    } else {
      return crew_ == 0 ? unaligned_barrier_any(kBoth, 2 * kCrewThreads, condition)
                        : named_barrier_any(kSecond, kCrewThreads, condition);
    }
  }

 private:
  enum Barrier { kBoth = 1, kFirst, kSecond };

  int crew_;
};

// Two crews refill a stage between their products, where it delays neither. These are the steps of
// the values after which they find its keys and copy them: the quickest of those timed on an H100.
struct Refill {
  int find, copy;
};

template <class F, int kBlockQueries>
__device__ void attend(const Params& params, const Piece& piece) {
  using Shared = Block<F, kBlockQueries>;
  constexpr int kStages = Shared::kStages, kCrews = Shared::kCrews;
  constexpr Refill kRefill = F::kKeys == Keys::plain_16bit ? Refill{1, 5} : Refill{6, 7};
  const Row row(params, piece.row);
  const int block_first = params.team.remainder(static_cast<int>(blockIdx.x)) * kBlockQueries;
  if (block_first >= row.tokens.count * params.args.heads) return;

  Shared& shared = dynamic_shared<Shared>();
  const int crew = kCrews == 2 && warp_index() >= kCrewWarps ? 1 : 0;
  const int share = warp_index() & (kCrewWarps - 1);
  const int first = block_first + crew * 8 * Shared::kOctets;
  const bool weighs = Shared::kOctets == kCrewWarps || share < Shared::kOctets;
  const Meetings<kCrews> meetings(crew);
  auto& ring = shared.ring;

  // Start every load before waiting for any.
  const Loader<F, kStages, Shared::kThreads> loader(params, ring);
  loader.start(piece, row);
  Products<F, kBlockQueries> products(params, row, first, share, ring.values[0],
                                      shared.exchanges[crew], shared.parked());
  Softmax<F, Shared::kOctets> softmax(params, piece, row, first, share, shared.exchanges[crew]);
  wait_async_copies<kStages - 2>();
  __syncthreads();
  products.start(ring[0]);

  const int tiles = (row.end_of(piece, params.args) + kTileKeys - 1) / kTileKeys - piece.first_tile;
  int stage = 0;
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    // A meeting of the whole block publishes the next tile, and frees the stage of the last.
    const int next = stage + 1 == kStages ? 0 : stage + 1;
    const Stage<F> last = ring[(stage == 0 ? kStages : stage) - 1];
    loader.prepare(tile + kStages - 1);
    if constexpr (kCrews == 2) wait_async_copies<kStages - 3>();
    meetings.after_scores();
    const bool outgrown = weighs && softmax.guess(ring[stage], tile);
    if constexpr (kCrews == 1) {
      loader.copy(loader.source(tile + kStages - 1), last);
      wait_async_copies<kStages - 2>();
    }
    uint4 unparked = products.unpark();
    const bool moves = meetings.after_weights(outgrown);

    // After the last tile, the next is zeros.
    uint4 begun = products.begin(ring[next]);
    if (__any_sync(kAllLanes, moves)) {
      if (weighs) softmax.correct(ring[stage], tile);
      meetings.alone();
      products.rescale();
      begun = products.begin(ring[next]);  // Or they would hold registers meanwhile.
      unparked = products.unpark();
    } else {
      softmax.keep_guess();
    }
    Source<F::kKeys> source;
    products.advance(ring[stage], ring[next], begun, unparked, [&](int step) {
      if (kCrews == 2 && step == kRefill.find) source = loader.source(tile + kStages - 1);
      if (kCrews == 2 && step == kRefill.copy) loader.copy(source, last);
    });
    stage = next;
  }

  const Row again(params, piece.row);
  if (weighs) softmax.finish(again);
  wait_async_copies<0>();
  __syncthreads();
  products.store(again, first, piece.slot);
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
  constexpr std::size_t kParked = parked_operands(F::kKeys, kBlockQueries) * sizeof(uint4);
  constexpr std::size_t kBytes = sizeof(Shared) + kParked * Shared::kThreads;
  static_assert(kBytes == shared_bytes(F::kKeys, kBlockQueries));
  static_assert(Shared::kStages >= 2 + Shared::kCrews);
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
