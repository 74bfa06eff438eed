#include "harness/tensors/cache_formats.hpp"

#include <algorithm>

namespace kvgate::harness {

const std::vector<CacheFormat>& cache_formats() {
  using enum CacheKind;
  using enum Plane::Content;
  using enum Plane::Place;
  using enum ref::Format;
  const Plane tensor_scale{scales, fp32, 1, own_tensor};
  const Plane token_scale{scales, fp32, 1, page_end};
  const Plane block_scale{scales, fp16, 0, block, 32};
  const ref::ScaleRule per_token{.least_amax = 0, .least_scale = 1e-6};
  // clang-format off
  static const std::vector<CacheFormat> all{
      {"bf16", "",             {heads, latent}, {{values, bf16}}},
      {"fp16", "fp16",         {heads, latent}, {{values, fp16}}},
      {"fp8",  "kv_e4m3",      {heads, latent}, {{values, e4m3}, tensor_scale}},
      {"e5m2", "kv_e5m2",      {heads, latent}, {{values, e5m2}, tensor_scale}},
      {"fnuz", "kv_e4m3_fnuz", {heads, latent}, {{values, e4m3_fnuz}, tensor_scale}},
      {"fp8_token",  "kv_e4m3_token", {heads}, {{values, e4m3}, {scales, fp32, 1}}, per_token},
      {"int8_token", "kv_int8_token", {heads}, {{values, int8}, {scales, fp32, 1}}, per_token},
      {"q8_0", "kv_q8_0", {heads},  {{values, int8}, block_scale}, {0, 0, 127, true}},
      {"q4_0", "kv_q4_0", {heads},  {{values, int4}, block_scale}, {0, 0, -8, true}, 1, true},
      {"nvfp4", "kv_nvfp4", {heads}, {{values, e2m1}, {scales, e4m3, 0, page_end, 16}, tensor_scale}, {0}},
      {"656",  "kv_656",  {latent}, {{values, e4m3, 512}, {scales, fp32, 4}, {rope, bf16, 64}}},
      {"584",  "kv_584",  {latent}, {{values, e4m3, 448}, {rope, bf16, 64}, {scales, ue8m0, 7, page_end},
                                     {padding, ue8m0, 1, page_end}}, {}, 576},
      {"528",  "kv_528",  {latent}, {{values, e4m3, 512}, {scales, ue8m0, 16}}},
      {"288",  "kv_288",  {latent}, {{values, e2m1, 512}, {scales, e4m3, 32}}, {0, 0x1p-9}},
      {"fp8",  "",             {indexer}, {{values, e4m3}, token_scale}},
      {"fnuz", "kv_e4m3_fnuz", {indexer}, {{values, e4m3_fnuz}, token_scale}},
      {"mxfp4", "kv_mxfp4",    {indexer}, {{values, e2m1}, {scales, ue8m0, 0, page_end, 32}}, {6 * 0x1p-126}}};
  // clang-format on
  return all;
}

const std::vector<PageLayout>& page_layouts() {
  using enum CacheKind;
  using enum PageLayout::Heads;
  static const std::vector<PageLayout> all{
      {"nhd", {}, {heads, latent, indexer}},
      {"hnd", {"hnd_cache"}, {heads}, in_page},
      {"packed", {"packed_kv"}, {heads}, in_token, 0, true},
      {"packed_hnd", {"packed_kv", "hnd_cache"}, {heads}, in_page, 0, true},
      {"packed_outer", {"packed_kv", "outer_heads"}, {heads}, in_pool, 0, true},
      {"unequal", {"kv_strides"}, {heads}, in_token, 0, false, true},
      {"preshuffled", {"preshuffled"}, {indexer}, in_token, 16}};
  return all;
}

const Plane* CacheFormat::find(Plane::Content content) const {
  const auto found = std::ranges::find(planes, content, &Plane::content);
  return found == planes.end() ? nullptr : &*found;
}

bool CacheFormat::packed() const {
  return std::ssize(planes) - std::ranges::count(planes, Plane::Place::own_tensor, &Plane::place) >
         1;
}

ref::Index Plane::count_in(ref::Index dim) const {
  if (count > 0) return count;
  return group > 0 ? dim / group : dim;
}

ref::Index CacheFormat::bytes_in(Plane::Place place, ref::Index dim) const {
  const ref::Index own = offset_of({.place = place}, dim);
  return place == Plane::Place::row ? own + offset_of({.place = Plane::Place::block}, dim) : own;
}

ref::Index CacheFormat::offset_of(const Plane& plane, ref::Index dim) const {
  ref::Index bits = 0;
  for (const Plane& earlier : planes) {
    if (&earlier == &plane) break;
    if (earlier.place == plane.place) bits += earlier.count_in(dim) * bits_of(earlier.format);
  }
  return bits / 8;
}

ref::Index CacheFormat::width(ref::Index dim) const {
  const Plane* rope = find(Plane::Content::rope);
  return planes.front().count_in(dim) + (rope != nullptr ? rope->count : 0);
}

ref::Index CacheFormat::dim_multiple() const {
  ref::Index multiple = 1;
  for (const Plane& plane : planes) {
    // A scale that follows the values must be aligned.
    const bool follows =
        plane.content == Plane::Content::scales && plane.place == Plane::Place::row;
    // Scales of UE8M0 come four to an int32.
    const ref::Index groups = plane.format == ref::Format::ue8m0 ? 4 : 1;
    multiple = std::max({multiple, groups * plane.group, follows ? bytes_of(plane.format) : 1});
  }
  return multiple;
}

const CacheFormat* find_cache_format(CacheKind kind, const std::string& name) {
  for (const auto& format : cache_formats()) {
    if (format.name == name && std::ranges::count(format.kinds, kind) > 0) return &format;
  }
  return nullptr;
}

std::vector<std::string> cache_format_names(CacheKind kind) {
  std::vector<std::string> names;
  for (const auto& format : cache_formats()) {
    if (std::ranges::count(format.kinds, kind) > 0) names.push_back(format.name);
  }
  return names;
}

const PageLayout& page_layout(const std::string& name) {
  const auto found = std::ranges::find(page_layouts(), name, &PageLayout::name);
  return found != page_layouts().end() ? *found : page_layouts().front();
}

}  // namespace kvgate::harness
