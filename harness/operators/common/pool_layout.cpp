#include "harness/operators/common/pool_layout.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "harness/core/error.hpp"
#include "harness/tensors/cache_view.hpp"

namespace kvgate::harness {
namespace {

constexpr Index stride_alignment = 16;
constexpr Index page_padding = 80;
constexpr Index packed_layers = 3;

std::vector<std::string> kv_features(const std::string& kv) {
  static const std::map<std::string, std::string> features{
      {"fp16", "fp16"},         {"fp8", "kv_e4m3"}, {"e5m2", "kv_e5m2"},
      {"fnuz", "kv_e4m3_fnuz"}, {"656", "kv_656"},  {"584", "kv_584"}};
  if (kv == "bf16") return {};
  return {features.at(kv)};
}

// Where the caches lie within a page stride, in bytes.
struct Packing {
  Index stride;
  std::vector<Index> offsets;  // One per cache.
  bool one_buffer;
};

Packing packing_of(const PoolShape& shape, const Paging& paging, Index alignment) {
  const Index caches = std::ssize(shape.names);
  const bool one_pool = paging.sides > 1;
  const Index multiple = std::lcm(shape.stride_multiple, stride_alignment);
  Packing packing{round_up(shape.page_bytes(), shape.stride_multiple), std::vector<Index>(caches),
                  one_pool};
  if (paging.cache == "padded") packing.stride = round_up(packing.stride + page_padding, multiple);
  if (paging.cache != "combined" && paging.cache != "layers") return packing;

  // This layer is the last, so that the pool ends where its buffer does.
  const Index part = round_up(shape.page_bytes(), std::lcm(multiple, alignment));
  const Index own_parts = one_pool ? 1 : caches;
  const Index parts = own_parts * (paging.cache == "layers" ? packed_layers : 1);
  for (Index i = 0; i < caches; ++i)
    packing.offsets[i] = (parts - own_parts + i % own_parts) * part;
  packing.stride = parts * part;
  packing.one_buffer = true;
  return packing;
}

// The pages that exist, as byte ranges. A huge pool has some at its start and some on both sides of
// each offset at which 32 bits, signed or not, run out of bytes or of elements.
std::vector<ByteRange> live_ranges(const Paging& paging, Index stride, Index element) {
  const Index pages = paging.logical_pages() * paging.sides;
  if (paging.order != "huge") return {{0, pages * stride}};
  constexpr Index limit = Index{1} << 31;
  const std::set<Index> boundaries{0, limit, 2 * limit, limit * element, 2 * limit * element};
  const Index each_side = ceil_div(pages, 2 * std::ssize(boundaries));
  std::vector<ByteRange> ranges{{0, 0}};
  for (const Index boundary : boundaries) {
    const Index begin = (boundary / stride + 1 - each_side) * stride;
    if (begin > ranges.back().end) ranges.push_back({begin, begin});
    ranges.back().end += 2 * each_side * stride;
  }
  return ranges;
}

}  // namespace

Axis kv_axis(std::vector<std::string> choices) {
  return choice_axis("kv", std::move(choices), "format of the cache; fp8 is E4M3");
}

Axis kv_heads_axis() { return integer_axis("kv_heads", "8", 1, 1024, "heads of K and V"); }

Axis dim_axis(Index multiple) {
  Axis axis = integer_axis("dim", "128", multiple, 1024, "values in a head");
  axis.canonical = [multiple, in_range = axis.canonical](const std::string& text) {
    auto value = in_range(text);
    if (std::stoll(value) % multiple == 0) return value;
    throw BadInput("expected a multiple of {}, got '{}'", multiple, text);
  };
  return axis;
}

Axis scales_axis() {
  return choice_axis("scales", {"tensor", "head"}, "what one scale of an FP8 cache covers");
}

Index PoolShape::page_bytes() const {
  return page.front() * contiguous_strides(page).front() * element_bytes(dtype);
}

kvgate_dtype kv_dtype(const std::string& kv) {
  if (kv == "bf16") return KVGATE_BF16;
  if (kv == "fp16") return KVGATE_F16;
  if (kv == "e5m2") return KVGATE_E5M2;
  return kv == "fnuz" ? KVGATE_E4M3_FNUZ : KVGATE_E4M3;
}

PoolShape head_pools(const std::string& kv, const Paging& paging, Index heads, Index dim) {
  PoolShape shape{.names = {"k_cache", "v_cache"},
                  .dtype = kv_dtype(kv),
                  .page = {paging.page_size, heads, dim},
                  .features = kv_features(kv)};
  if (paging.cache == "hnd") {
    shape.strides = {dim, paging.page_size * dim, 1};
    shape.features.emplace_back("hnd_cache");
  }
  return shape;
}

PoolShape latent_pool(const std::string& kv, const Paging& paging) {
  const Index tokens = paging.page_size;
  if (kv == "584") return {{"kv_cache"}, KVGATE_U8, {tokens * 584}, {}, 576, kv_features(kv)};
  if (kv == "656") return {{"kv_cache"}, KVGATE_U8, {tokens, 656}, {}, 1, kv_features(kv)};
  return {{"kv_cache"}, kv_dtype(kv), {tokens, latent_dim + rope_dim}, {}, 1, kv_features(kv)};
}

PoolShape indexer_pool(const std::string& kv, const Paging& paging, Index dim) {
  PoolShape shape{{"kv_cache"}, KVGATE_U8, {paging.page_size * (dim + indexer_scale_bytes)}};
  if (kv == "fnuz") shape.features = kv_features(kv);
  if (paging.cache == "preshuffled") shape.features.emplace_back("preshuffled");
  return shape;
}

void lay_out_pools(Problem& problem, const PoolShape& shape, const Paging& paging,
                   const PoolOptions& options) {
  const Index element = element_bytes(shape.dtype);
  const Packing packing = packing_of(shape, paging, options.alignment);
  auto live = live_ranges(paging, packing.stride, element);
  Tensor tensor{.dtype = shape.dtype,
                .shape = shape.page,
                .strides = shape.strides.empty() ? contiguous_strides(shape.page) : shape.strides};
  tensor.shape.insert(tensor.shape.begin(), live.back().end / packing.stride);
  tensor.strides.insert(tensor.strides.begin(), packing.stride / element);
  const Index bytes = live.back().end = packing.offsets.back() + tensor.span();

  for (std::size_t i = 0; i < shape.names.size(); ++i) {
    tensor.name = shape.names[i];
    tensor.offset = packing.offsets[i];
    if (i == 0 || !packing.one_buffer) {
      tensor.buffer =
          problem.add_buffer(packing.one_buffer ? "kv_cache" : tensor.name, options.role, bytes);
      problem.buffers.back().live = live;
    }
    problem.tensors.push_back(tensor);
    if (element == 1 && shape.dtype != KVGATE_U8) {
      problem.add(scale_name(tensor.name), Role::parameter, KVGATE_F32, {options.scales});
    }
  }
  problem.features.insert(shape.features.begin(), shape.features.end());
  if (packing.stride > round_up(shape.page_bytes(), shape.stride_multiple)) {
    problem.features.insert("strided_cache");
  }
}

PageMap map_pages(const Problem& problem, const std::string& cache, const Paging& paging) {
  const Tensor& tensor = problem.tensor(cache);
  const Index stride = tensor.strides[0] * element_bytes(tensor.dtype);
  std::vector<std::int32_t> pages;
  for (const auto& [begin, end] : problem.buffer_of(tensor).live) {
    for (Index page = begin / stride; page * stride < end; ++page) pages.push_back(page);
  }
  return {paging, std::move(pages)};
}

}  // namespace kvgate::harness
