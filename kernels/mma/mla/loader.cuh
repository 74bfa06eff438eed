// Streams a piece's tiles into a ring in shared memory. Neighbouring lanes share a key. Every key
// is looked up by itself, so sparse lists and pages of any size take one path.
#pragma once

#include "mma/mla/format.cuh"
#include "mma/mla/query.cuh"

namespace kvgate::kernels::mma::mla {

// Where a key is in the cache. Its values are null if there is no such key.
template <Keys kKeys>
struct Source {
  const char* values;
};
template <>
struct Source<Keys::packed_584> {
  const char* values;
  const char* scales;
};

// A piece's keys, and their entries: in a page table, or in the lists of one pool or two.
struct alignas(16) Cursor {
  __device__ const int32_t* entry(const Params& params, int key) const {
    return key < first_keys ? first + params.entry_keys.quotient(key) : second + (key - first_keys);
  }

  const int32_t* first;
  const int32_t* second;
  int first_keys;
  int begin;
  int end;
};

template <class F, int kStages, int kThreads>
struct Ring {
  __device__ Stage<F> operator[](int stage) {
    return {static_cast<uint32_t>(stage * F::Rows::kBytes), notes[stage]};
  }

  char values[kStages][F::Rows::kBytes];  // Zeros, where there is no key.
  Notes<F> notes[kStages];

  // A lane looks up one key in each batch of tiles. Its entry for the next batch waits here too.
  // None of this takes a register from the products.
  Cursor cursor;
  Source<F::kKeys> sources[kThreads];
  int entries[kThreads];
};

// Tiles count from the piece's first.
template <class F, int kStages, int kThreads>
class Loader {
 public:
  __device__ Loader(const Params& params, Ring<F, kStages, kThreads>& ring)
      : params_(params),
        ring_(ring),
        to_(in_each_lane(shared_address(ring.values) +
                         F::Rows::offset(key_in_tile(place()), lane()))) {}

  // Queues the first tiles, leaving one stage free. The block must meet before any other call.
  __device__ void start(const Piece& piece, const Row& row) const {
    const AttentionArgs& args = params_.args;
    Cursor cursor{nullptr, nullptr, INT32_MAX, piece.first_tile * kTileKeys,
                  row.end_of(piece, args)};
    if (args.sparse) {
      cursor.first = args.slots.row(row.request, row.tokens.first);
      cursor.second = args.extra.slots.row(row.request, row.tokens.first);
      cursor.first_keys = args.slots.length(row.request);
    } else {
      cursor.first = args.table.row(row.request);
    }
    if (threadIdx.x == 0) ring_.cursor = cursor;
    look_up(cursor, 0,
            [&](int key, unsigned /*thread*/) { return __ldg(cursor.entry(params_, key)); });
#pragma unroll 1
    for (int tile = 0; tile < kStages - 1; ++tile) copy(source(tile), ring_[tile]);
  }

  // Comes before a later tile's source.
  __device__ void prepare(int tile) const {
    if (tile % kBatchTiles == 0)
      look_up(ring_.cursor, tile,
              [&](int /*key*/, unsigned thread) { return ring_.entries[thread]; });
  }

  __device__ Source<F::kKeys> source(unsigned tile) const {
    return ring_.sources[place() * kKeyLanes + tile % kBatchTiles];
  }

  // Past the last tile this copies zeros, which keeps the count of groups regular.
  __device__ void copy(Source<F::kKeys> source, Stage<F> stage) const {
    constexpr int kLineBytes = kKeyLanes * kChunkBytes;
    const bool exists = source.values != nullptr;
    const auto at = [](const char* base, unsigned bytes) {
      return reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(base) + bytes);
    };

    // Keys stay in L2 only if another block of the team has yet to read them.
    const Eviction eviction = params_.team.value() == 1 ? Eviction::first : Eviction::normal;
    const uint32_t to = to_ + stage.offset;
    const char* from = at(source.values, lane() * kChunkBytes);
#pragma unroll
    for (int byte = 0; byte < value_bytes(F::kKeys); byte += kLineBytes) {
      const int skipped = F::kKeys == Keys::packed_656 && byte >= mla_latent_dim ? kChunkBytes : 0;
      const unsigned left = value_bytes(F::kKeys) - byte;
      if (left >= kLineBytes || lane() * kChunkBytes < left)
        copy_async(to + byte * kTileKeys, from + byte + skipped, exists, eviction);
    }
    if constexpr (F::kKeys == Keys::packed_656) {
      if (lane() == 0)
        copy_async(shared_address(&stage.notes.scales[place()]), from + mla_latent_dim, exists);
    } else if constexpr (F::kKeys == Keys::packed_584) {
      if (lane() < 2)
        copy_word_async(shared_address(&stage.notes.powers[place()]) + 4 * lane(),
                        at(source.scales, 4 * lane()), exists);
    }
    if (lane() == 0) stage.notes.exists[place()] = exists;
    commit_async_copies();
  }

 private:
  static constexpr int kKeyLanes = kThreads / kTileKeys;
  static constexpr int kBatchTiles = kKeyLanes;
  static_assert(kStages < kBatchTiles, "an entry must land before its batch begins");

  static __device__ unsigned place() { return threadIdx.x / kKeyLanes; }  // In the Notes.
  static __device__ unsigned lane() { return threadIdx.x % kKeyLanes; }
  static __device__ int key_in_tile(unsigned place) {
    return static_cast<int>(place / 4 * 2 + place / 2 % 2 * 8 + place % 2);
  }

  // The lanes that share a key each take it in one tile of the batch.
  template <class Read>
  __device__ void look_up(Cursor cursor, int first_tile, Read read) const {
    const unsigned thread = not_hoisted(static_cast<int>(threadIdx.x));
    const int tile = first_tile + static_cast<int>(thread % kKeyLanes);
    const int key = cursor.begin + tile * kTileKeys + key_in_tile(thread / kKeyLanes);
    const int entry = key < cursor.end ? read(key, thread) : kNone;
    const Source<F::kKeys> source =
        entry >= 0 ? locate(key, entry, key >= cursor.first_keys) : Source<F::kKeys>{};
    __syncwarp();
    ring_.sources[thread] = source;
    if (const int later = key + kBatchTiles * kTileKeys; later < cursor.end)
      copy_word_async(shared_address(&ring_.entries[thread]), cursor.entry(params_, later));
    __syncwarp();
  }

  __device__ Source<F::kKeys> locate(int key, int entry, bool extra) const {
    const AttentionArgs& args = params_.args;
    const Cache& cache = extra ? args.extra.cache : args.k;
    const Divisor& page_size = extra ? params_.extra_page_size : params_.page_size;
    const int page = args.sparse ? page_size.quotient(entry) : entry;
    const int token = page_size.remainder(args.sparse ? entry : key);
    const auto* data = static_cast<const char*>(cache.data);
    const char* values = data + cache.offset(page, token, 0) * (F::kFp8Steps == 0 ? 2 : 1);
    if constexpr (F::kKeys == Keys::packed_584) {
      return {values,
              data + cache.packing.first_scale + cache.packing.scale_rows.offset(page, token, 0)};
    } else {
      return {values};
    }
  }

  const Params& params_;
  Ring<F, kStages, kThreads>& ring_;
  uint32_t to_;  // This lane's first chunk in the first stage.
};

}  // namespace kvgate::kernels::mma::mla
