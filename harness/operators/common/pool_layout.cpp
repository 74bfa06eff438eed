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

// Where the caches lie within a page stride, in bytes.
struct Packing {
  Index stride;
  std::vector<Index> offsets;  // One per cache.
  bool one_buffer;
};

Packing packing_of(const PoolShape& shape, const Paging& paging, Index alignment) {
  const Index caches = std::ssize(shape.names);
  const bool one_pool = paging.sides > 1;
  const Index multiple = std::lcm(shape.format->stride_multiple, stride_alignment);
  Packing packing{round_up(shape.page_bytes(), shape.format->stride_multiple),
                  std::vector<Index>(caches), one_pool};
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

Axis kv_axis(CacheKind kind) {
  return choice_axis(AxisRole::format, "kv", cache_format_names(kind),
                     "format of the cache; fp8 is E4M3");
}

void describe_pools(Description& description, CacheKind kind, TensorRole role) {
  const bool by_head = kind == CacheKind::heads;
  for (const std::string cache :
       by_head ? std::vector{"k_cache", "v_cache"} : std::vector{"kv_cache"}) {
    description.tensors.push_back(
        {role, cache, by_head ? "pages page kv_heads dim" : "pages page row"});
    if (kind == CacheKind::indexer) continue;
    description.tensors.push_back({TensorRole::parameter, scale_name(cache), "scales", "kv_e4m3"});
  }
  if (role == TensorRole::input) {
    for (const auto& promise : cache_promises()) description.keys.push_back(promise.key);
  }
  auto& features = description.features;
  features.push_back({"strided_cache", {{"cache", "padded"}}});
  for (const auto& name : cache_format_names(kind)) {
    const auto& feature = find_cache_format(kind, name)->feature;
    if (!feature.empty()) features.push_back({feature, {{"kv", name}}});
  }
  for (const auto& layout : page_layouts()) {
    if (layout.feature.empty() || std::ranges::count(layout.kinds, kind) == 0) continue;
    features.push_back({layout.feature, {{"cache", layout.name}}});
    if (layout.tile > 0)
      features.back().example.emplace_back("page", std::to_string(4 * layout.tile));
  }
}

Axis kv_heads_axis() {
  return integer_axis(AxisRole::heads, "kv_heads", "8", {1, 1024}, "heads of K and V");
}

Axis dim_axis(Index multiple) {
  return integer_axis(AxisRole::size, "dim", "128", {multiple, 1024, multiple}, "values in a head");
}

Axis scales_axis() {
  return choice_axis(AxisRole::format, "scales", {"tensor", "head"},
                     "what one scale of an FP8 cache covers");
}

Index PoolShape::page_bytes() const {
  return page.front() * contiguous_strides(page).front() * element_bytes(dtype);
}

kvgate_dtype kv_dtype(const std::string& kv) {
  return dtype_of(std::ranges::find(cache_formats(), kv, &CacheFormat::name)->values());
}

bool is_packed(const Case& c) { return format_of(c, CacheKind::latent)->packed(); }

PoolShape pool_of(const Case& c, CacheKind kind, const Paging& paging) {
  const CacheFormat& format = *format_of(c, kind);
  const Index dim = kind == CacheKind::latent ? latent_dim + rope_dim : c.integer("dim");
  const Index tokens = paging.page_size;
  PoolShape shape{{"kv_cache"}, &format, &page_layout(paging.cache), dim};
  if (format.packed()) {
    const Index row = format.bytes_in(Plane::Place::row, dim);
    const Index trailer = format.bytes_in(Plane::Place::page_end, dim);
    shape.page = trailer > 0 ? Shape{tokens * (row + trailer)} : Shape{tokens, row};
    return shape;
  }
  shape.dtype = dtype_of(format.values());
  shape.page = {tokens, dim};
  if (kind != CacheKind::heads) return shape;
  shape.names = {"k_cache", "v_cache"};
  shape.page = {tokens, c.integer("kv_heads"), dim};
  if (shape.layout->heads_outside) shape.strides = {dim, tokens * dim, 1};
  return shape;
}

std::string why_layout_invalid(const Case& c, CacheKind kind) {
  const PageLayout& layout = page_layout(c.text("cache"));
  if (std::ranges::count(layout.kinds, kind) == 0) {
    return fmt::format("cache={} needs target={}", layout.name,
                       cache_kind_names.at(static_cast<std::size_t>(layout.kinds.front())));
  }
  if (layout.tile == 0 || c.integer("page") % layout.tile == 0) return "";
  return fmt::format("cache={} needs a page that is a multiple of {}, got {}", layout.name,
                     layout.tile, c.text("page"));
}

void lay_out_pools(Problem& problem, const PoolShape& shape, const Paging& paging,
                   const PoolOptions& options) {
  const Index element = element_bytes(shape.dtype);
  const Packing packing = packing_of(shape, paging, options.declaration.integer("alignment"));
  auto live = live_ranges(paging, packing.stride, element);
  Tensor tensor{.dtype = shape.dtype,
                .shape = shape.page,
                .strides = shape.strides.empty() ? contiguous_strides(shape.page) : shape.strides};
  if (shape.format->packed()) tensor.packed = {shape.format, shape.layout, shape.dim};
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
    if (shape.format->bytes_in(Plane::Place::own_tensor, shape.dim) > 0) {
      problem.add(scale_name(tensor.name), Role::parameter, KVGATE_F32, {options.scales});
    }
  }
  for (const auto& feature : {shape.format->feature, shape.layout->feature}) {
    if (!feature.empty()) problem.features.insert(feature);
  }
  problem.finite = {options.declaration.text("page_tail") == "finite",
                    options.declaration.text("freed_pages") == "finite"};
  if (packing.stride > round_up(shape.page_bytes(), shape.format->stride_multiple)) {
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
