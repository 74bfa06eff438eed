// Streams a piece's tiles into a ring in shared memory. Neighbouring threads share a key, and each
// looks it up for itself, so sparse lists and pages of any size take one path.
#pragma once

#include "gpu/row_tile.cuh"
#include "mma/mla/format.cuh"
#include "mma/mla/query.cuh"

namespace kvgate::kernels::mma::mla {

template <class F>
struct alignas(16) Stage {
  char keys[kTileKeys * F::kPitch];  // Zeros, where there is no key.
  int exists[kTileKeys];
};

template <class F, int kThreads, int kStages>
class Loader {
 public:
  // Where this thread's part of a key is.
  struct Source {
    const char* chunks;
    const char* scales;  // Only of a 584-byte token.
    bool exists;
  };

  // Queues the first tiles, leaving one stage free.
  __device__ Loader(const Params& params, const Piece& piece, const Row& row,
                    Stage<F> (&ring)[kStages])
      : params_(params),
        list_(row.list(params.args)),
        key_(piece.first_tile * kTileKeys + static_cast<int>(threadIdx.x) / kLanes),
        end_(min(piece.end_tile * kTileKeys, piece.length)) {
    int entries[kStages];
#pragma unroll
    for (int i = 0; i < kStages; ++i) entries[i] = look_up(key_ + i * kTileKeys);
    prefetch_list(piece.first_tile * kTileKeys);
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) {
      refill(ring[stage], locate(entries[0]));
#pragma unroll
      for (int i = 0; i < kStages - 1; ++i) entries[i] = entries[i + 1];
    }
    entry_ = entries[0];
  }

  // For the next tile. The entry of the one after is then on its way.
  __device__ Source next() {
    const int entry = entry_;
    entry_ = look_up(key_ + kTileKeys);
    return locate(entry);
  }

  // Past the last tile this copies zeros, which keeps the count of groups regular.
  __device__ void refill(Stage<F>& stage, const Source& source) const {
    const int key = static_cast<int>(threadIdx.x) / kLanes;
    const uint32_t to = shared_address(stage.keys) + key * F::kPitch;
    const auto copy_chunks = [&](auto copy_chunk) {
#pragma unroll
      for (int first = 0; first < kChunks; first += kLanes) {
        if (first + kLanes > kChunks && first + lane() >= kChunks) break;
        copy_chunk(to + (first + lane()) * kChunkBytes, source.chunks + first * kChunkBytes,
                   source.exists);
      }
    };

    // Keys stay in L2 only if another block of the team has yet to read them.
    if (params_.team.value() == 1) {
      copy_chunks(stream_async);
    } else {
      copy_chunks(copy_async);
    }
    if (F::kKeys == Keys::packed_584 && lane() < 2)
      copy_word_async(to + F::kScalesAt + 4 * lane(), source.scales, source.exists);
    if (lane() == 0) stage.exists[key] = source.exists;
    commit_async_copies();
  }

 private:
  static constexpr int kLanes = kThreads / kTileKeys;
  static constexpr int kChunks = key_bytes(F::kKeys) / kChunkBytes;

  static __device__ int lane() { return static_cast<int>(threadIdx.x) % kLanes; }

  __device__ int place_in_list(int key) const {
    return params_.args.sparse ? key : params_.page_size.quotient(key);
  }
  __device__ int look_up(int key) const {
    return key < end_ ? __ldg(list_ + place_in_list(key)) : kNone;
  }

  // A tile takes less time than a trip to memory for the next one's entries.
  __device__ void prefetch_list(int first_key) const {
    constexpr int kSectorEntries = 8;
    if (first_key >= end_) return;
    const int place = place_in_list(first_key) + static_cast<int>(threadIdx.x) * kSectorEntries;
    if (place <= place_in_list(end_ - 1)) prefetch_to_l2(list_ + place);
  }

  // Moves on to the next tile.
  __device__ Source locate(int entry) {
    const AttentionArgs& args = params_.args;
    const int known = max(entry, 0);
    const int page = args.sparse ? params_.page_size.quotient(known) : known;
    const int token = params_.page_size.remainder(args.sparse ? known : key_);
    const auto row = [&](int of) {
      return static_cast<const char*>(args.k.data) +
             args.k.offset(page, of, 0) * (F::kFp8Steps == 0 ? 2 : 1);
    };
    key_ += kTileKeys;
    return {not_sunk(row(token) + lane() * kChunkBytes),
            row(args.table.page_size) + 8 * token + 4 * lane(), entry >= 0};
  }

  const Params& params_;
  const int32_t* list_;
  int key_;  // This thread's, in the next tile.
  int end_;
  int entry_;
};

}  // namespace kvgate::kernels::mma::mla
