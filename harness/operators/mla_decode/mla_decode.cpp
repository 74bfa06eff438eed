// Multi-head latent attention, absorbed: one KV head whose rows are both K and V.
#include "harness/cases/lengths.hpp"
#include "harness/operators/attention/paged.hpp"
#include "harness/operators/attention/patterns.hpp"

namespace kvgate::harness {
namespace {

std::vector<Axis> mla_decode_axes() {
  return {batch_axis(),
          len_axis(),
          tokens_axis(true),
          heads_axis("16"),
          latent_axis(),
          rope_axis(),
          page_axis("64"),
          kv_axis(CacheKind::latent),
          q_axis(),
          splits_axis(),
          scale_axis(),
          mask_axis(),
          cache_axis_of({CacheKind::latent}),
          views_axis(),
          table_axis({"dense", "strided", "csr", "interleaved"}),
          order_axis(),
          prefix_axis(),
          capacity_axis(),
          attention_data_axis()};
}

class MlaDecode final : public PagedOperator {
 public:
  MlaDecode() : PagedOperator({"mla_decode", mla_decode_axes()}, CacheKind::latent) {}

 private:
  HeadShape head_shape(const Case& c) const override { return latent_shape(c); }
};

const bool registered = Operators::add(std::make_unique<MlaDecode>());

}  // namespace
}  // namespace kvgate::harness
