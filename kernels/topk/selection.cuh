// One block's part in choosing from a row. docs/hopper-attention.md describes the steps.
#pragma once

#include "topk/indices.cuh"
#include "topk/marks.cuh"
#include "topk/team.cuh"

namespace kvgate::kernels::topk {

// A row takes so little time that every instruction on the way counts: about five cycles each.
template <class Team>
class Selection {
 public:
  __device__ Selection(const Params& params, const Team& team, const Indices& indices,
                       const Slice& slice, Shared& shared)
      : params_(params),
        team_(team),
        indices_(indices),
        slice_(slice),
        runs_(slice.runs()),
        shared_(shared),
        marks_(reinterpret_cast<Marks*>(&shared_ + 1)),
        cut_{.wanted = params.k} {}

  // With the first hand of each warp that has a run, once the bins are in shared memory.
  __device__ void run(const Hand& first) {
    const HandBins last = count_bins(first);
    narrow_cut(shared_.counts.histograms[0]);
    mark(last);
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
  __device__ int threads() const { return warps() * kWarpSize; }
  __device__ int warps() const { return params_.warps; }

  // They take the place of the positions, until those are known.
  __device__ uint4* kept_bins() const {
    return reinterpret_cast<uint4*>(marks_ + params_.most_runs * kWarpSize);
  }

  __device__ void choose(uint32_t place) const {
    atomicOr(&marks_[place / Marks::kScores].bits, Marks::chosen_bit(place));
  }

  __device__ void narrow_cut(Histogram& histogram) {
    __syncthreads();
    cut_ = histogram.narrow(cut_, team_, shared_.cut);
  }

  // The one pass that reads every score, unless their bins are too many to keep. Returns the bins
  // of the warp's last run.
  __device__ HandBins count_bins(Hand hand) const {
    const Bins bins = shared_.bins;
    const auto count = [&](const HandCodes& codes) {
#pragma unroll
      for (const int code : codes.at) shared_.counts.histograms[0].count(code - Bins::kFirstCode);
      return HandBins(codes);
    };
    if (team_.warp >= runs_) return {};
#pragma unroll 1
    for (int run = team_.warp; run + warps() < runs_; run += warps()) {
      const HandCodes codes(bins, hand);
      __syncwarp();  // Or the next hand takes registers of its own.
      slice_.load(hand, run + warps());
      slice_.prefetch(run + 2 * warps());
      const HandBins own = count(codes);
      if (run < params_.kept_runs) own.store(kept_bins(), run);
    }
    return count(HandCodes(bins, hand));
  }

  // Ties are listed too, if they are few.
  __device__ void mark(const HandBins& last) const {
    const auto mark_run = [&](const HandBins& bins, int run) {
      const Marks marks = bins.mark(cut_.bin);
      marks.store_hand(marks_, run);
      for_each_mark(cut_.tied <= kMostListed ? marks.tied() : 0,
                    [&](int i) { list_tie(Hand::first_place(run) + Hand::offset(i)); });
    };
    int run = team_.warp;
    if (run >= runs_) return;
#pragma unroll 1
    for (; run + warps() < runs_; run += warps()) {
      if (run < params_.kept_runs) {
        mark_run(HandBins(kept_bins(), run), run);
        continue;
      }
      Hand hand;
      slice_.load(hand, run);
      mark_run(HandBins(HandCodes(shared_.bins, hand)), run);
    }
    mark_run(last, run);
  }

  // With several runs its key comes later, so that a warp does not wait for one after another.
  __device__ void list_tie(int place) const {
    const int position = slice_.start + place;
    const float score = runs_ <= warps() ? slice_.score(place) : NAN;
    const int tie = cut_.tied_before + atomicAdd(&shared_.listed, 1);
    shared_.counts.ties.entries[tie] =
        uint64_t{key_of(score)} << 32 | ~static_cast<uint32_t>(position);
  }

  __device__ int place_of(uint64_t entry) const {
    return static_cast<int>(~static_cast<uint32_t>(entry)) - slice_.start;
  }

  // Returns the whole team's ties.
  __device__ const uint64_t* gather_ties() {
    Ties& own = shared_.counts.ties;
    if (runs_ > warps()) {
      __syncthreads();
      if (thread() < shared_.listed) {
        uint64_t& entry = own.entries[cut_.tied_before + thread()];
        reinterpret_cast<uint32_t*>(&entry)[1] = key_of(slice_.score(place_of(entry)));
      }
    }
    team_.share(own);
    if constexpr (Team::kIsAlone) {
      return own.entries;
    } else {
      uint64_t* all = shared_.all_ties.entries;
      team_.for_each_block([&](int rank) {
#pragma unroll 1
        for (int tie = 2 * lane_index(); tie < cut_.tied; tie += 2 * kWarpSize) {
          const uint4 two = team_.load(reinterpret_cast<const uint4*>(own.entries + tie), rank);
          if (two.x != 0) all[tie] = uint64_t{two.y} << 32 | two.x;
          if (two.z != 0) all[tie + 1] = uint64_t{two.w} << 32 | two.z;
        }
      });
      __syncthreads();
      return all;
    }
  }

  // Counts for each tie how many beat it. A few lanes share each one's comparisons, and the lists
  // end in zeros, which beat nothing.
  __device__ void rank_ties() {
    constexpr int kLanes = 4;
    const uint64_t* entries = gather_ties();
    const int end = Team::kIsAlone ? cut_.tied : cut_.tied_before + shared_.listed;
#pragma unroll 1
    for (int first = team_.warp * (kWarpSize / kLanes); first < end; first += threads() / kLanes) {
      const int tie = first + lane_index() / kLanes;
      const uint64_t entry = entries[tie];
      int better = 0;
#pragma unroll 1
      for (int others = 0; others < cut_.tied; others += 8 * kLanes) {
#pragma unroll
        for (int i = 0; i < 8; ++i)
          better += entries[others + lane_index() % kLanes * 2 + i / 2 * 8 + i % 2] > entry ? 1 : 0;
      }
#pragma unroll
      for (int distance = 1; distance < kLanes; distance *= 2)
        better += __shfl_xor_sync(kAllLanes, better, distance);
      if (better >= cut_.wanted || tie >= end || lane_index() % kLanes != 0) continue;
      if (tie < cut_.tied_before) {
        atomicAdd(&shared_.winners_before, 1);
      } else {
        choose(place_of(entry));
      }
    }
    __syncthreads();
    if constexpr (!Team::kIsAlone) cut_.chosen_before += shared_.winners_before;
  }

  // Calls visit(place) for this thread's share of the tied scores.
  template <class Visit>
  __device__ void for_each_tie(Visit visit) const {
#pragma unroll 1
    for (int word = thread(); word < runs_ * kWarpSize; word += threads())
      for_each_mark(marks_[word].tied(), [&](int i) { visit(word * Marks::kScores + i); });
  }

  // A radix selection that visits only the scores that are still tied. Of equal ones the earliest
  // win.
  __device__ void sift_ties() {
    constexpr uint32_t kDigitMask = (1 << kDigitBits) - 1;
    __syncthreads();

    // What lies before the row is not among them.
    if (thread() == 0 && slice_.start < 0) marks_[0].bits &= ~0U << -2 * slice_.start;
#pragma unroll 1
    for (int digits = 1; digits <= kDigits && cut_.tied > cut_.wanted; ++digits) {
      Histogram& histogram = shared_.counts.histograms[digits % 2];
      clear<sizeof histogram>(&histogram);
      __syncthreads();
      const int shift = 32 - digits * kDigitBits;
      const auto digit_at = [&](int place) {
        return static_cast<int>(key_of(slice_.score(place)) >> shift & kDigitMask);
      };
      for_each_tie([&](int place) { histogram.count(digit_at(place)); });
      narrow_cut(histogram);
      for_each_tie([&](int place) {
        const int digit = digit_at(place);
        if (digit == cut_.bin) return;
        marks_[place / Marks::kScores].bits ^=
            Marks::tied_bit(place) | (digit > cut_.bin ? Marks::chosen_bit(place) : 0);
      });
    }
    __syncthreads();
    number([](Marks marks) { return marks.tied(); },
           [&](uint32_t bits, int first, int end) {
             for_each_mark(bits, [&](int i) {
               if (cut_.tied_before + --end < cut_.wanted) choose(first + i);
             });
           });
    __syncthreads();
    cut_.chosen_before += min(cut_.tied_before, cut_.wanted);
  }

  // Numbers the marks that `select` gives by position. Calls visit(some marks, the place of their
  // first score, the number after their last). Their count is there once the block has met again.
  template <class Select, class Visit>
  __device__ void number(Select select, Visit visit) {
    if (runs_ <= warps()) return number_by<1>(1, select, visit);
    number_by<0>((runs_ + warps() - 1) >> (31 - __clz(warps())), select, visit);
  }

  // A thread takes `share` neighbouring words of marks, which is kShare unless that is 0.
  template <int kShare, class Select, class Visit>
  __device__ void number_by(int share, Select select, Visit visit) {
    const int words = runs_ * kWarpSize, first = thread() * share;
    const int end = kShare == 1 ? first + 1 : min(first + share, words);
    const bool has_marks = team_.warp * share < runs_;
    int next = 0;
    if (has_marks) {
#pragma unroll 1
      for (int word = first; word < end; ++word) next += __popc(select(marks_[word]));
      next = running_sum(next);
      if (lane_index() == kWarpSize - 1) shared_.warp_counts[team_.warp] = next;
    }
    __syncthreads();
    if (!has_marks) return;

    const int lane = lane_index();
    next += __reduce_add_sync(kAllLanes, lane < team_.warp ? shared_.warp_counts[lane] : 0);
    if (!Team::kIsAlone && first < words && end == words) shared_.numbered = next;
#pragma unroll 1
    for (int word = end - 1; word >= first; --word) {
      const uint32_t bits = select(marks_[word]);
      visit(bits, word * Marks::kScores, next);
      next -= __popc(bits);
    }
  }

  // They are listed in shared memory, so that they go out in whole lines.
  __device__ void write_positions() {
    auto* positions = reinterpret_cast<int*>(kept_bins());

    // With so many chosen, testing each mark is quicker than searching for the next.
    const bool is_dense = params_.k > runs_ * (kRunScores / 8) * team_.blocks;
    number([](Marks marks) { return marks.chosen(); },
           [&](uint32_t bits, int place, int end) {
             const int first = slice_.start + place;
             if (!is_dense)
               return for_each_mark(bits, [&](int i) { positions[--end] = first + i; });
             char* next = reinterpret_cast<char*>(positions + end);
#pragma unroll
             for (int i = Marks::kScores - 1; i >= 0; --i) {
               const uint32_t step = (i == 0 ? bits << 1 : bits >> (2 * i - 1)) & sizeof(int);
               next -= step;
               if (step != 0) *reinterpret_cast<int*>(next) = first + i;
             }
           });
    __syncthreads();
    if (Team::kIsAlone && indices_.takes_vectors()) return indices_.copy(positions);
    indices_.write(cut_.chosen_before, Team::kIsAlone ? params_.k : shared_.numbered,
                   [&](int entry) { return positions[entry]; });
  }

  const Params& params_;
  Team team_;
  Indices indices_;
  Slice slice_;
  int runs_;
  Shared& shared_;
  Marks* marks_;
  Cut cut_;
};

}  // namespace kvgate::kernels::topk
