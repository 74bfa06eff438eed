// One warp's two products, on its quarter of the columns. The queries and the sums both stay in
// registers, which leaves shared memory to the keys.
#pragma once

#include "mma/mla/softmax.cuh"

namespace kvgate::kernels::mma::mla {

template <class F, int kBlockQueries>
class Products {
 public:
  static constexpr int kOctets = kBlockQueries / crews(kBlockQueries) / 8;
  using Octets = Octet[kOctets];

  // The crew's queries begin with number `first`. Those that do not exist are zeros.
  __device__ Products(const Params& params, const Row& row, int first, int share, uint4* parked)
      : params_(params), share_(share), parked_(parked) {
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      const Query query(params, row, first + 8 * i + fragment_row());
#pragma unroll
      for (uint2& step : queries_[i]) step = {};
      if (query.exists()) load_query<F>(queries_[i], params, query.offset(params.args.q), share);
    }
#pragma unroll
    for (auto& steps : queries_) boost_query<F>(steps);
    if constexpr (kParks) {
#pragma unroll
      for (int m = 0; m < kOctets / 2; ++m) parked_[m * kThreads] = operand(m, F::kKeySteps - 1);
    }
  }

  __device__ void multiply_keys(const Stage<F>& stage, Octets& octets) const {
    const Tile<F> tile(params_, stage.keys, share_);
    float scores[kOctets / 2][8] = {};
    tile.for_each_key_step([&](int step, uint4 keys) {
      if (F::kKeys == Keys::packed_656 && step == F::kFp8Steps) apply_scales(scores, tile);
#pragma unroll
      for (int m = 0; m < kOctets / 2; ++m) {
        const bool parked = kParks && step == F::kKeySteps - 1;
        mma_16x16x16<Element>(scores[m], parked ? parked_[m * kThreads] : operand(m, step), keys);
      }
    });
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      const float* row = scores[i / 2] + i % 2 * 2;
      octets[i].partial_scores[share_][lane_index()] = {row[0], row[1], row[4], row[5]};
    }
  }

  __device__ void add_values(const Stage<F>& stage, const Octets& octets) {
    const Tile<F> tile(params_, stage.keys, share_);
    float factors[kOctets];
    uint2 weights[kOctets];
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      factors[i] = octets[i].rescale[fragment_row()];
      float4 w = octets[i].weights[lane_index()];
      if constexpr (F::kKeys == Keys::packed_656) {
        const auto scale = [&](int j) { return tile.scale_of(tile.own_key(j)); };
        w = {w.x * scale(0), w.y * scale(1), w.z * scale(2), w.w * scale(3)};
      }
      weights[i] = {pack_pair<Element>(w.x, w.y), pack_pair<Element>(w.z, w.w)};
    }
    rescale(factors);
    tile.for_each_value_step([&](int step, uint4 values) {
#pragma unroll
      for (int m = 0; m < kOctets / 2; ++m) {
        const uint2 upper = weights[2 * m], lower = weights[2 * m + 1];
        mma_16x16x16<Element>(sums_[m][step], {upper.x, lower.x, upper.y, lower.y}, values);
      }
    });
  }

  // Writes the output, or this piece's part of it.
  __device__ void store(const Row& row, int first, int slot, const Octets& octets) const {
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      const int number = first + 8 * i + fragment_row();
      const Query query(params_, row, number);
      const float norm = octets[i].norm[fragment_row()];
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
  static constexpr bool kParks = parks_queries(F::kKeys, kBlockQueries);
  static constexpr int kThreads = block_threads(kBlockQueries);

  // A step of the m-th 16 queries.
  __device__ uint4 operand(int m, int step) const {
    const uint2 upper = queries_[2 * m][step], lower = queries_[2 * m + 1][step];
    return {upper.x, lower.x, upper.y, lower.y};
  }

  // Takes the FP8 steps' products to their true size, before RoPE's are added.
  __device__ void apply_scales(float (&scores)[kOctets / 2][8], const Tile<F>& tile) const {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float scale = tile.scale_of(tile.own_key(j)) * (F::shortfall(params_) / F::kQueryBoost);
#pragma unroll
      for (int i = 0; i < kOctets; ++i) scores[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2] *= scale;
    }
  }

  __device__ void rescale(const float (&factors)[kOctets]) {
    bool moved = false;
#pragma unroll
    for (const float factor : factors) moved |= factor != 1.0f;
    if (!__any_sync(kAllLanes, moved)) return;
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
#pragma unroll
      for (auto& step : sums_[i / 2]) {
#pragma unroll
        for (int j = 0; j < 4; ++j) step[j / 2 * 4 + i % 2 * 2 + j % 2] *= factors[i];
      }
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
  uint4* parked_;
  uint2 queries_[kOctets][F::kKeySteps];
  float sums_[kOctets / 2][kValueSteps][8] = {};
};

}  // namespace kvgate::kernels::mma::mla
