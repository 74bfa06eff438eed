// One block's part in choosing from a row. docs/hopper-attention.md describes the steps.
//
// A Team is the blocks that share a row. It has `blocks`, `rank`, kMostBlocks, and kLengthAlone,
// up to which one block is quicker than several that must exchange their counts. It also has:
//   Team(meeting, row, blocks, rank)  `meeting` is from the host, and has the `first_row`.
//   share(counts)                     By every thread, for a member of Counts. Returns once all
//                                     blocks have shared theirs.
//   load(count, rank)                 A count that was shared, as another block has it.
//   leave(), await_leaving()          Around what follows the last load.
#pragma once

#include "common/topk.hpp"
#include "ptx/sm80/shared_memory.cuh"
#include "split/divisor.hpp"
#include "topk/slice.cuh"

namespace kvgate::kernels::topk {

inline constexpr int kMostThreads = 1024;

// More tied scores than this are told apart a digit at a time.
inline constexpr int kMostListed = 256;
inline constexpr int kDigitBits = 8;
inline constexpr int kDigits = 32 / kDigitBits;

struct Params {
  TopkArgs args;
  Divisor page_size;
  int blocks;       // Per row.
  int most_slice;   // The scores of a block.
  int kept_scores;  // Whose bins it has room for: all, or a long run for each warp in some rounds.
};

// A tied score's key, and then its position's complement: the greatest wins.
struct alignas(16) Ties {
  uint64_t entries[kMostListed];
};

// What the blocks of a team show each other.
struct Counts {
  Histogram scores;
  Ties ties;  // A block's own, and zeros in the others' places.
  Histogram digits[kDigits];
};

// The marks follow, and then the scores' bins or the block's positions.
struct alignas(16) Shared {
  // These three are zero at the start, and so are the counts up to the digits.
  alignas(16) int listed;
  int winners_before;  // Among the ties of lower ranks.
  int numbered;
  Counts counts;
  Ties all_ties;
  Bins bins;
  Cut cut;
  int warp_counts[kMostThreads / kWarpSize];
};

// By the whole block. Both are aligned to 16 bytes.
__device__ inline void clear(void* first, const void* end) {
  for (int4* own = static_cast<int4*>(first) + threadIdx.x; own < end; own += blockDim.x) *own = {};
}

// Every instruction that all warps run costs a multiprocessor some 12 cycles, so whatever one warp
// or a few can do is left to them.
template <class Team>
class Selection {
 public:
  __device__ Selection(const Params& params, const Team& team, int row, int length)
      : params_(params),
        team_(team),
        row_(row),
        row_length_(length),
        slice_(team, params.args.scores(row), length),
        shared_(dynamic_shared<Shared>()),
        marks_(reinterpret_cast<Marks*>(&shared_ + 1)),
        cut_{.wanted = params.args.k} {}

  __device__ void run() {
    // Runs are as short as gives each warp one.
    if (slice_.length <= kLeastDepth * threads()) {
      count_bins<kLeastDepth>();
    } else if (slice_.length <= 2 * kLeastDepth * threads()) {
      count_bins<2 * kLeastDepth>();
    } else {
      count_bins<kWarpSize>();
    }
    narrow_cut(shared_.counts.scores);
    mark();
    if (cut_.tied <= kMostListed) {
      rank_ties();
    } else {
      sift_ties();
    }

    // A block's counts must outlast the others' reads of them.
    team_.leave();
    write_positions();
    team_.await_leaving();
  }

 private:
  static __device__ int thread() { return static_cast<int>(threadIdx.x); }
  static __device__ int threads() { return static_cast<int>(blockDim.x); }

  // Calls visit(marks, the place of their first score) for this thread's share.
  template <class Visit>
  __device__ void for_each_marks(Visit visit) const {
#pragma unroll 1
    for (int word = thread(); word * kWarpSize < marked_; word += threads())
      visit(marks_[word], word * kWarpSize);
  }

  __device__ void narrow_cut(Histogram& histogram) {
    __syncthreads();
    histogram.add_up_groups();
    team_.share(histogram);
    if (thread() < kWarpSize) {
      const Cut cut = narrow(cut_, team_, histogram);
      if (thread() == 0) shared_.cut = cut;
    }
    __syncthreads();
    cut_ = shared_.cut;
  }

  // They take the place of the positions, until those are known.
  __device__ BinLine* lines() const {
    return reinterpret_cast<BinLine*>(marks_ + params_.most_slice / kWarpSize);
  }

  // The one pass that reads every score, unless their bins are too many to keep.
  template <int kDepth>
  __device__ void count_bins() {
    constexpr bool kHasSeveralRuns = kDepth == kWarpSize;
    constexpr int kRun = kDepth * kWarpSize;
    const int stride = threads() * kDepth;
    int first = (thread() & -kWarpSize) * kDepth;
    marked_ = (slice_.length + kRun - 1) & -kRun;

    // The last warp is the likeliest to have no run. Its sample must not queue behind long ones.
    const bool samples = thread() >= threads() - kWarpSize;
    float2 sample{};
    float values[kDepth];
    if (samples) sample = Bins::sample(params_.args.scores(row_), row_length_);
    if (!kHasSeveralRuns && first < slice_.length) slice_.load(values, first);
    if (samples) {
      const Bins bins(sample);
      if (lane_index() == 0) shared_.bins = bins;
    }
    __syncthreads();

    const Bins bins = shared_.bins;
    for (; first < slice_.length; first += stride) {
      if constexpr (kHasSeveralRuns) {
        slice_.load(values, first);
        slice_.prefetch(first + stride);
      }
      const bool keeps = !kHasSeveralRuns || first < params_.kept_scores;
      BinLine* line = lines() + first / kWarpSize;
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        const uint32_t bin = bins.of(values[i]);
        shared_.counts.scores.count(bin % kBins);
        if (keeps) line[i].store(i, bin);
      }
      if (!kHasSeveralRuns) break;
    }
  }

  // Each thread writes the marks that for_each_marks() gives it.
  __device__ void mark() const {
    const int kept = params_.kept_scores;
#pragma unroll 1
    for (int word = thread(); word * kWarpSize < min(marked_, kept); word += threads())
      marks_[word] = lines()[word].mark(word, cut_.bin);
    if (marked_ <= kept) return;

    // A warp reads the further scores again, and passes their bins through lines of its own.
    const Bins bins = shared_.bins;
    BinLine* line = lines() + (thread() & -kWarpSize);
#pragma unroll 1
    for (int word = kept / kWarpSize + thread(); word * kWarpSize < marked_; word += threads()) {
      float values[kWarpSize];
      slice_.load(values, (word & -kWarpSize) * kWarpSize);
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kWarpSize; ++i) line[i].store(i, bins.of(values[i]));
      __syncwarp();
      marks_[word] = line[lane_index()].mark(word, cut_.bin);
    }
  }

  // Lists the whole team's ties, and counts for each how many beat it.
  __device__ void rank_ties() {
    Ties& own = shared_.counts.ties;
    for_each_marks([&](Marks marks, int first) {
      for_each_bit(marks.tied(), [&](int bit) {
        const uint64_t key = slice_.key(first + bit);
        own.entries[cut_.tied_before + atomicAdd(&shared_.listed, 1)] =
            key << 32 | ~static_cast<uint32_t>(slice_.start + first + bit);
      });
    });
    team_.share(own);
    if (team_.blocks > 1) {
#pragma unroll 1
      for (int word = thread(); word < 2 * cut_.tied; word += threads()) {
        reinterpret_cast<int*>(&shared_.all_ties)[word] =
            Totals(team_, reinterpret_cast<const int*>(&own) + word).all;
      }
      __syncthreads();
    }

    // A few lanes share each one's comparisons.
    constexpr int kLanes = 4;
    const uint64_t* entries = (team_.blocks > 1 ? shared_.all_ties : own).entries;
    const int end = cut_.tied_before + shared_.listed;
#pragma unroll 1
    for (int item = thread(); (item & -kWarpSize) < end * kLanes; item += threads()) {
      const int tie = item / kLanes;
      const uint64_t entry = entries[min(tie, end - 1)];
      int better = 0;
#pragma unroll 4
      for (int other = item % kLanes; other < cut_.tied; other += kLanes)
        better += entries[other] > entry ? 1 : 0;
#pragma unroll
      for (int distance = 1; distance < kLanes; distance *= 2)
        better += __shfl_xor_sync(kAllLanes, better, distance);
      if (better >= cut_.wanted || tie >= end || item % kLanes != 0) continue;
      if (tie < cut_.tied_before) {
        atomicAdd(&shared_.winners_before, 1);
      } else {
        const uint32_t place = ~static_cast<uint32_t>(entry) - slice_.start;
        atomicOr(&marks_[place / kWarpSize].chosen, 1U << place % kWarpSize);
      }
    }
    __syncthreads();
    cut_.chosen_before += shared_.winners_before;
  }

  // A radix selection that visits only the scores that are still tied. Of equal ones the earliest
  // win.
  __device__ void sift_ties() {
    constexpr uint32_t kDigitMask = (1 << kDigitBits) - 1;
    Histogram* histogram = shared_.counts.digits;
    clear(histogram, histogram + kDigits);
    __syncthreads();
#pragma unroll 1
    for (int shift = 32; shift > 0 && cut_.tied > cut_.wanted; ++histogram) {
      shift -= kDigitBits;
      const auto digit_at = [&](int place) {
        return static_cast<int>(slice_.key(place) >> shift & kDigitMask);
      };
      for_each_marks([&](Marks marks, int first) {
        for_each_bit(marks.tied(), [&](int bit) { histogram->count(digit_at(first + bit)); });
      });
      narrow_cut(*histogram);
      for_each_marks([&](Marks& marks, int first) {
        Marks own = marks;
        for_each_bit(own.tied(), [&](int bit) {
          const int digit = digit_at(first + bit);
          if (digit < cut_.bin) own.unbeaten ^= 1U << bit;
          if (digit > cut_.bin) own.chosen |= 1U << bit;
        });
        marks = own;
      });
    }
    __syncthreads();
    number([](Marks marks) { return marks.tied(); }, false,
           [&](int tie, uint32_t place) {
             if (cut_.tied_before + tie < cut_.wanted)
               marks_[place / kWarpSize].chosen |= 1U << place % kWarpSize;
           });
    __syncthreads();
    cut_.chosen_before += min(cut_.tied_before, cut_.wanted);
  }

  // Numbers the scores that `select` gives by position, and calls visit(number, place) for each.
  // Their count is there once the block has met again. A thread takes neighbouring marks.
  template <class Select, class Visit>
  __device__ void number(Select select, bool is_dense, Visit visit) {
    const int words = marked_ / kWarpSize, share = max(shares(words, threads()), 1);
    const int first = thread() * share, end = min(first + share, words);
    const bool has_marks = (thread() & -kWarpSize) * share < words;
    const int warp = thread() / kWarpSize;
    int next = 0;
    if (has_marks) {
#pragma unroll 1
      for (int word = first; word < end; ++word) next += __popc(select(marks_[word]));
      next = running_sum(next);
      if (lane_index() == kWarpSize - 1) shared_.warp_counts[warp] = next;
    }
    __syncthreads();
    if (!has_marks) return;

    next +=
        __reduce_add_sync(kAllLanes, lane_index() < warp ? shared_.warp_counts[lane_index()] : 0);
    if (first < words && end == words) shared_.numbered = next;
#pragma unroll 1
    for (int word = end - 1; word >= first; --word) {
      const uint32_t bits = select(marks_[word]);
      if (!is_dense) {
        for_each_bit(bits, [&](int bit) { visit(--next, word * kWarpSize + bit); });
        continue;
      }
#pragma unroll
      for (int bit = kWarpSize - 1; bit >= 0; --bit) {
        if ((bits >> bit & 1) != 0) visit(--next, word * kWarpSize + bit);
      }
    }
  }

  // They are listed in shared memory, so that they go out in whole lines.
  __device__ void write_positions() {
    auto* places = reinterpret_cast<int*>(lines());

    // With so many chosen, testing each bit is quicker than searching for the next.
    const bool is_dense = params_.args.k > row_length_ / 16;
    number([](Marks marks) { return marks.chosen; }, is_dense,
           [&](int entry, int place) { places[entry] = place; });
    __syncthreads();
    const TopkArgs& args = params_.args;
    int32_t* indices = args.chosen(row_) + cut_.chosen_before;
    const int count = shared_.numbered, first = thread(), step = threads();
    if (args.page_table == nullptr) {
#pragma unroll 1
      for (int entry = first; entry < count; entry += step)
        indices[entry] = slice_.start + places[entry];
      return;
    }

    // Two lookups are in flight together.
    const int32_t* pages = args.page_table + row_ / args.rows_per_request * args.table_stride;
    const auto slot_of = [&](int entry) {
      const int position = slice_.start + places[min(entry, count - 1)];
      const Divisor& size = params_.page_size;
      return pages[size.quotient(position)] * size.value() + size.remainder(position);
    };
#pragma unroll 1
    for (int entry = first; entry < count; entry += 2 * step) {
      const int2 slots{slot_of(entry), slot_of(entry + step)};
      indices[entry] = slots.x;
      if (entry + step < count) indices[entry + step] = slots.y;
    }
  }

  const Params& params_;
  Team team_;
  int row_;
  int row_length_;
  Slice slice_;
  Shared& shared_;
  Marks* marks_;
  int marked_ = 0;  // The slice's scores, and the NaNs that fill its last run.
  Cut cut_;
};

}  // namespace kvgate::kernels::topk
