#include "harness/operators/common/pool_shape.hpp"

#include <algorithm>

#include "harness/core/error.hpp"
#include "harness/tensors/cache_view.hpp"

namespace kvgate::harness {
namespace {

constexpr Index row_gap_bytes = 16;
constexpr Index scale_cache_alignment = 16;

bool has_kind(const std::vector<CacheKind>& kinds, CacheKind kind) {
  return std::ranges::count(kinds, kind) > 0;
}

bool changes(const Case& c, const char* axis) { return c.has(axis) && !c.is_default(axis); }

kvgate_dtype tensor_dtype(const CacheFormat& format) {
  return format.packed() ? KVGATE_U8 : dtype_of(format.values());
}

// In elements of its tensor.
Index row_width(const CacheFormat& format, Index dim) {
  return format.bytes_in(Plane::Place::row, dim) / element_bytes(tensor_dtype(format));
}

Index token_bytes(const CacheFormat& format, Index dim) {
  return format.bytes_in(Plane::Place::row, dim) + format.bytes_in(Plane::Place::page_end, dim);
}

PoolShape head_caches(const Case& c, const Paging& paging) {
  const CacheFormat& format = *format_of(c, CacheKind::heads);
  const PageLayout& layout = page_layout(paging.cache);
  const Index tokens = paging.page_size;
  const Index heads = c.integer("kv_heads");
  const kvgate_dtype dtype = tensor_dtype(format);
  const auto strides = [&](Index pitch) {
    return layout.heads == PageLayout::Heads::in_token ? Shape{heads * pitch, pitch, 1}
                                                       : Shape{pitch, tokens * pitch, 1};
  };
  const Index k_width = row_width(format, c.integer("dim"));
  const Index v_width = row_width(format, v_dim_of(c));
  const Index k_pitch = k_width + (layout.shared_rows ? v_width : 0);
  const Index gap = layout.gapped_v ? row_gap_bytes / element_bytes(dtype) : 0;
  const Index v_pitch = layout.shared_rows ? k_pitch : v_width + gap;
  const PoolTensor k{"k_cache",        dtype, {tokens, heads, k_width},
                     strides(k_pitch), 0,     c.integer("dim")};
  PoolTensor v{"v_cache", dtype, {tokens, heads, v_width}, strides(v_pitch), 0, v_dim_of(c)};

  PoolShape shape{&format, &layout, {{k}, {v}}};
  shape.token_bytes = heads * (token_bytes(format, k.dim) + token_bytes(format, v.dim));
  if (v.dim != k.dim) shape.features.emplace_back("narrow_v");
  if (v_pitch != k_pitch) shape.features.emplace_back("kv_strides");
  if (layout.shared_rows) {
    v.offset = k_width * element_bytes(dtype);
    shape.parts = {{k, v}};
  }
  if (format.bytes_in(Plane::Place::page_end, k.dim) == 0) return shape;
  const Plane& scales = *format.find(Plane::Content::scales);
  for (auto& part : shape.parts) {
    const PoolTensor values = part.front();
    const Index count = scales.count_in(values.dim);
    part.push_back({scale_cache_name(values.name),
                    dtype_of(scales.format),
                    {tokens, heads, count},
                    strides(count),
                    round_up(values.page_bytes(), scale_cache_alignment)});
  }
  return shape;
}

std::string why_head_caches_invalid(const Case& c) {
  const CacheFormat& format = *format_of(c, CacheKind::heads);
  const PageLayout& layout = page_layout(c.text("cache"));
  const Index dim = c.integer("dim");
  if (c.has("v_dim") && !c.is_default("v_dim") && v_dim_of(c) >= dim) {
    return fmt::format("v_dim={} is not less than dim={}", v_dim_of(c), dim);
  }
  if (layout.shared_rows && format.bytes_in(Plane::Place::page_end, dim) > 0) {
    return fmt::format("kv={} has its scales after the rows, which cache={} has no room for",
                       format.name, layout.name);
  }
  if (layout.heads == PageLayout::Heads::in_pool && c.text("order") == "huge") {
    return fmt::format("order=huge does not go with cache={}", layout.name);
  }
  const bool alike = v_dim_of(c) == dim && !layout.shared_rows && !layout.gapped_v;
  if (!alike && c.has("table") && c.text("table") == "interleaved") {
    return "table=interleaved needs pages of K and of V that are alike and apart";
  }
  return "";
}

}  // namespace

Axis kv_axis(CacheKind kind) {
  return choice_axis(AxisRole::format, "kv", cache_format_names(kind),
                     "format of the cache; fp8 is E4M3");
}

Axis cache_axis_of(std::initializer_list<CacheKind> kinds) {
  std::vector<std::string> choices{"nhd", "padded", "layers"};
  if (std::ranges::count(kinds, CacheKind::heads) > 0) {
    choices.insert(choices.begin() + 1, {"hnd", "combined"});
  }
  for (const PageLayout& layout : page_layouts()) {
    const bool goes = std::ranges::any_of(kinds, [&](auto k) { return has_kind(layout.kinds, k); });
    if (goes && std::ranges::count(choices, layout.name) == 0) choices.push_back(layout.name);
  }
  return cache_axis(std::move(choices));
}

void describe_pools(Description& description, CacheKind kind, TensorRole role) {
  const bool by_head = kind == CacheKind::heads;
  auto& features = description.features;
  for (const std::string cache :
       by_head ? std::vector{"k_cache", "v_cache"} : std::vector{"kv_cache"}) {
    const std::string dim = cache == "v_cache" ? "v_dim" : "dim";
    description.tensors.push_back(
        {role, cache, by_head ? "pages page kv_heads " + dim : "pages page row"});
    if (kind == CacheKind::indexer) continue;
    description.tensors.push_back({TensorRole::parameter, scale_name(cache), "scales", "kv_e4m3"});
    for (const CacheFormat& format : cache_formats()) {
      if (!by_head || !has_kind(format.kinds, kind) ||
          description.tensor(scale_cache_name(cache)) != nullptr ||
          format.bytes_in(Plane::Place::page_end, most_dim) == 0) {
        continue;
      }
      description.tensors.push_back(
          {role, scale_cache_name(cache), "pages page kv_heads groups", format.feature});
    }
  }
  if (role == TensorRole::input) {
    for (const auto& promise : cache_promises()) description.keys.push_back(promise.key);
  }
  if (by_head) description.keys.emplace_back("kv_pools");
  features.push_back({"strided_cache", {{"cache", "padded"}}});
  if (by_head) features.push_back({"narrow_v", {{"dim", "192"}, {"v_dim", "128"}}});
  if (by_head)
    features.push_back({"narrow_v", {{"dim", "192"}, {"v_dim", "128"}, {"cache", "packed"}}});
  if (kind == CacheKind::latent) features.push_back({"latent_sizes", {{"rope", "0"}}});
  for (const auto& name : cache_format_names(kind)) {
    const auto& feature = find_cache_format(kind, name)->feature;
    if (!feature.empty()) features.push_back({feature, {{"kv", name}}});
  }
  for (const auto& layout : page_layouts()) {
    if (layout.features.empty() || !has_kind(layout.kinds, kind)) continue;
    features.push_back({layout.features.back(), {{"cache", layout.name}}});
    if (layout.tile > 0)
      features.back().example.emplace_back("page", std::to_string(4 * layout.tile));
  }
}

Axis kv_heads_axis() {
  return integer_axis(AxisRole::heads, "kv_heads", "8", {1, 1024}, "heads of K and V");
}

Axis dim_axis(Index multiple) {
  return integer_axis(AxisRole::size, "dim", "128", {multiple, most_dim, multiple},
                      "values in a head");
}

Axis v_dim_axis(Index multiple) {
  return integer_axis(AxisRole::size, "v_dim", "same", {multiple, most_dim, multiple},
                      "values in a head of V, if it has fewer than K", {"same"});
}

Axis latent_axis() {
  return integer_axis(AxisRole::size, "latent", std::to_string(latent_dim), {16, latent_dim, 16},
                      "values of a row that are both K and V");
}

Axis rope_axis() {
  return integer_axis(AxisRole::size, "rope", std::to_string(rope_dim), {0, 128, 16},
                      "values after those, which are only K");
}

Axis scales_axis() {
  return choice_axis(AxisRole::format, "scales", {"tensor", "head"},
                     "what one scale of an FP8 cache covers");
}

Index v_dim_of(const Case& c) { return c.integer(changes(c, "v_dim") ? "v_dim" : "dim"); }

LatentWidths latent_widths(const Case& c, const CacheFormat& format) {
  return {format.width(c.integer("latent") + c.integer("rope")), c.integer("latent")};
}

Index PoolTensor::page_bytes() const {
  return offset + Tensor{.dtype = dtype, .shape = page, .strides = strides}.span();
}

std::vector<std::string> PoolShape::names() const {
  std::vector<std::string> all;
  for (const auto& part : parts) {
    for (const PoolTensor& tensor : part) {
      if (tensor.dim > 0) all.push_back(tensor.name);
    }
  }
  return all;
}

kvgate_dtype kv_dtype(const std::string& kv) {
  const ref::Format values = std::ranges::find(cache_formats(), kv, &CacheFormat::name)->values();
  return ref::has_nan(values) ? dtype_of(values) : KVGATE_U8;
}

bool is_packed(const Case& c) {
  return std::ranges::find(cache_formats(), c.text("kv"), &CacheFormat::name)->packed();
}

bool holds_bf16(const Case& c) {
  return c.text("kv") == "bf16" || (is_packed(c) && format_of(c, CacheKind::latent) != nullptr);
}

PoolShape single_cache(const CacheFormat& format, const std::string& name, Index dim,
                       const Paging& paging) {
  const Index tokens = paging.page_size;
  const Shape page = format.bytes_in(Plane::Place::page_end, dim) > 0
                         ? Shape{tokens * token_bytes(format, dim)}
                         : Shape{tokens, row_width(format, dim)};
  return {.format = &format,
          .layout = &page_layout(paging.cache),
          .parts = {{{name, tensor_dtype(format), page, contiguous_strides(page), 0, dim}}},
          .token_bytes = token_bytes(format, dim)};
}

PoolShape latent_pool(const Case& c, const CacheFormat& format, const std::string& name,
                      const Paging& paging) {
  PoolShape shape = single_cache(format, name, latent_widths(c, format).row, paging);
  if (changes(c, "latent") || changes(c, "rope")) shape.features.emplace_back("latent_sizes");
  return shape;
}

PoolShape pool_of(const Case& c, CacheKind kind, const Paging& paging) {
  if (kind == CacheKind::heads) return head_caches(c, paging);
  if (kind == CacheKind::latent) return latent_pool(c, *format_of(c, kind), "kv_cache", paging);
  return single_cache(*format_of(c, kind), "kv_cache", c.integer("dim"), paging);
}

std::string why_pool_invalid(const Case& c, CacheKind kind) {
  const PageLayout& layout = page_layout(c.text("cache"));
  if (!has_kind(layout.kinds, kind)) {
    return fmt::format("cache={} needs target={}", layout.name,
                       cache_kind_names.at(static_cast<std::size_t>(layout.kinds.front())));
  }
  if (layout.tile > 0 && c.integer("page") % layout.tile != 0) {
    return fmt::format("cache={} needs a page that is a multiple of {}, got {}", layout.name,
                       layout.tile, c.text("page"));
  }
  const CacheFormat& format = *format_of(c, kind);
  if (const Index multiple = format.dim_multiple();
      kind != CacheKind::latent &&
      (c.integer("dim") % multiple != 0 || v_dim_of(c) % multiple != 0)) {
    return fmt::format("kv={} needs dims that are multiples of {}", format.name, multiple);
  }
  if (layout.tile > 0 && ref::bits_of(format.values()) != 8) {
    return fmt::format("cache={} needs values of 8 bits, got kv={}", layout.name, format.name);
  }
  if (changes(c, "scales") && format.bytes_in(Plane::Place::own_tensor, 1) == 0) {
    return fmt::format("scales=head needs an FP8 cache, got kv={}", format.name);
  }
  if (kind == CacheKind::latent && format.packed() &&
      (changes(c, "latent") || changes(c, "rope"))) {
    return fmt::format("kv={} has sizes of its own, and takes no latent or rope", format.name);
  }
  return kind == CacheKind::heads ? why_head_caches_invalid(c) : "";
}

}  // namespace kvgate::harness
