// One warp's two products, on its quarter of the columns. The queries and the sums both stay in
// registers, which leaves shared memory to the keys.
#pragma once

#include "mma/mla/softmax.cuh"

namespace kvgate::kernels::mma::mla {

template <class F, int kBlockQueries>
class Products {
 public:
  static constexpr int kOctets = kBlockQueries / crews(kBlockQueries) / 8;
  using Scores = float[kOctets / 2][8];

  // The crew's queries begin with number `first`. Those that do not exist are zeros.
  __device__ Products(const Params& params, const Row& row, int first, int share,
                      const char* first_stage, Exchange<F, kOctets>& exchange, uint4* parked)
      : params_(params),
        share_(share),
        origins_(first_stage, share),
        exchange_(exchange),
        parked_(parked) {
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      const Query query(params, row, first + 8 * i + fragment_row());
#pragma unroll
      for (uint2& step : queries_[i]) step = {};
      if (query.exists()) load_query<F>(queries_[i], params, query.offset(params.args.q), share);
    }
#pragma unroll
    for (auto& steps : queries_) boost_query<F>(steps);
#pragma unroll
    for (int m = 0; m < kParked; ++m) parked_[m * kThreads] = operand(m, kParkedStep);
  }

  // The first load of a tile's keys, which need not wait for the weights.
  __device__ uint4 begin(Stage<F> stage) const { return view(stage).load_keys(0); }

  // The parked operand of the first step, if it has one. A crew loads it before it meets.
  __device__ uint4 unpark() const { return kParkedStep == 0 ? parked_[0] : uint4{}; }

  // Leaves this warp's part of the first tile's scores.
  __device__ void start(Stage<F> first) const {
    Scores scores = {};
#pragma unroll
    for (int i = 0; i < kKeyLoads; ++i)
      multiply_keys(scores, view(first), i, view(first).load_keys(i), unpark());
    publish(scores);
  }

  // The same for the next tile, and adds this one's values. Each load is issued one ahead of its
  // use, since the compiler moves none across a store; with more, registers spill. The stores go
  // between the products, where they cost least, and so does after(step) for each of the values.
  __device__ void advance(Stage<F> stage, Stage<F> next, uint4 begun, uint4 unparked, auto after) {
    const Tile<F> keys = view(next), values = view(stage);
    Scores scores = {};
    uint4 weights[kOctets / 2];
    uint4 ahead = begun;
#pragma unroll
    for (int i = 0; i < kKeyLoads; ++i) {
      const uint4 loaded = ahead;
      ahead = i + 1 < kKeyLoads ? keys.load_keys(i + 1) : values.load_values(0);
      if (i + 1 == kKeyLoads) load_weights(weights);
      multiply_keys(scores, keys, i, loaded, unparked);
    }
#pragma unroll
    for (int i = 0; i < kValueLoads; ++i) {
      const uint4 loaded = ahead;
      if (i + 1 < kValueLoads) ahead = values.load_values(i + 1);
      values.use_values(i, loaded, [&](int step, uint4 operands) {
#pragma unroll
        for (int m = 0; m < kOctets / 2; ++m)
          mma_16x16x16<Element>(sums_[m][step], weights[m], operands);
        if (step == 0) publish(scores);
        after(step);
      });
    }
  }

  __device__ void rescale() {
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      const float factor = exchange_.rescale[i][fragment_row()];
#pragma unroll
      for (auto& step : sums_[i / 2]) {
#pragma unroll
        for (int j = 0; j < 4; ++j) step[j / 2 * 4 + i % 2 * 2 + j % 2] *= factor;
      }
    }
  }

  // Writes the output, or this piece's part of it.
  __device__ void store(const Row& row, int first, int slot) const {
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      const int number = first + 8 * i + fragment_row();
      const Query query(params_, row, number);
      const float norm = exchange_.norm[i][fragment_row()];
      if (slot == kNone) {
        auto* out = static_cast<uint16_t*>(params_.args.out.data) + query.offset(params_.args.out);
        for_each_quad(i, norm, [&](int column, float4 v) {
          if (!query.exists()) return;
          *reinterpret_cast<uint2*>(out + column) = {pack_pair<Element>(v.x, v.y),
                                                     pack_pair<Element>(v.z, v.w)};
        });
      } else {
        float* out = partial_out(params_.schedule, slot, number);
        for_each_quad(i, norm, [&](int column, float4 v) {
          if (query.exists()) *reinterpret_cast<float4*>(out + column) = v;
        });
      }
    }
  }

 private:
  using Element = typename F::Element;
  static constexpr int kParked = parked_operands(F::kKeys, kBlockQueries);
  static constexpr int kParkedStep = kParked == 1 ? 0 : F::kKeySteps - 1;
  static constexpr int kKeyLoads = Tile<F>::kKeyLoads, kValueLoads = Tile<F>::kValueLoads;
  static constexpr int kThreads = block_threads(kBlockQueries);

  // A step of the m-th 16 queries.
  __device__ uint4 operand(int m, int step) const {
    const uint2 upper = queries_[2 * m][step], lower = queries_[2 * m + 1][step];
    return {upper.x, lower.x, upper.y, lower.y};
  }

  __device__ Tile<F> view(Stage<F> stage) const { return {params_, origins_, stage, share_}; }

  __device__ void multiply_keys(Scores& scores, const Tile<F>& tile, int load, uint4 loaded,
                                uint4 unparked) const {
    tile.use_keys(load, loaded, [&](int step, uint4 keys) {
      if constexpr (F::kKeys == Keys::packed_656) {
        if (step == F::kFp8Steps) apply_scales(scores, tile);
      }
#pragma unroll
      for (int m = 0; m < kOctets / 2; ++m) {
        const bool parked = m < kParked && step == kParkedStep;
        const uint4 queries = !parked     ? operand(m, step)
                              : step == 0 ? unparked
                                          : parked_[m * kThreads];
        mma_16x16x16<Element>(scores[m], queries, keys);
      }
    });
  }

  __device__ void publish(const Scores& scores) const {
#pragma unroll
    for (int i = 0; i < 2 * kOctets; ++i) {
      const float* pair = scores[i / 4] + i % 4 * 2;
      exchange_.partial_scores[i / 4 * 2 + i % 2][share_][i / 2 % 2][lane_index()] = {pair[0],
                                                                                      pair[1]};
    }
  }

  __device__ void load_weights(uint4 (&weights)[kOctets / 2]) const {
#pragma unroll
    for (int m = 0; m < kOctets / 2; ++m) {
      const auto& matrices = exchange_.weights[share_ % weight_sets(F::kKeys)][m];
      weights[m] = load_matrices(shared_address(matrices) + lane_index() * kChunkBytes);
    }
  }

  // Takes the FP8 steps' products to their true size, before RoPE's are added.
  __device__ void apply_scales(Scores& scores, const Tile<F>& tile) const {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float scale = tile.scale_of(own_place(j)) * (F::shortfall(params_) / F::kQueryBoost);
#pragma unroll
      for (int i = 0; i < kOctets; ++i) scores[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2] *= scale;
    }
  }

  // Calls visit(column, four results from there) for this lane's query of an octet. For a 16-bit
  // step, neighbouring lanes first trade a pair.
  template <class Visit>
  __device__ void for_each_quad(int octet, float norm, Visit visit) const {
    const int part = lane_index() % 4;
    const bool odd = part % 2 == 1;
#pragma unroll
    for (int step = 0; step < kValueSteps; ++step) {
      const bool fp8 = step < F::kFp8Steps;
      const float factor = norm * ((fp8 ? F::shortfall(params_) : 1.0f) / F::kWeightBoost);
      const float* row = sums_[octet / 2][step] + octet % 2 * 2;
      const float2 low{row[0] * factor, row[1] * factor}, high{row[4] * factor, row[5] * factor};
      if (fp8) {
        visit(F::column(step, share_) + 4 * part, float4{low.x, high.x, low.y, high.y});
        continue;
      }
      const float2 got{__shfl_xor_sync(kAllLanes, odd ? low.x : high.x, 1),
                       __shfl_xor_sync(kAllLanes, odd ? low.y : high.y, 1)};
      visit(F::column(step, share_) + part % 2 * 8 + part / 2 * 4,
            odd ? float4{got.x, got.y, high.x, high.y} : float4{low.x, low.y, got.x, got.y});
    }
  }

  const Params& params_;
  int share_;
  Origins<F> origins_;
  Exchange<F, kOctets>& exchange_;
  uint4* parked_;
  uint2 queries_[kOctets][F::kKeySteps];
  float sums_[kOctets / 2][kValueSteps][8] = {};
};

}  // namespace kvgate::kernels::mma::mla
