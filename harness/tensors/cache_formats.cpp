#include "harness/tensors/cache_formats.hpp"

#include <algorithm>

namespace kvgate::harness {
namespace {

ref::Index count_of(const Plane& plane, ref::Index dim) {
  return plane.count > 0 ? plane.count : dim;
}

}  // namespace

const std::vector<CacheFormat>& cache_formats() {
  using enum CacheKind;
  using enum Plane::Content;
  using enum Plane::Place;
  using enum ref::Format;
  const Plane tensor_scale{scales, fp32, 1, own_tensor};
  const Plane token_scale{scales, fp32, 1, page_end};
  // clang-format off
  static const std::vector<CacheFormat> all{
      {"bf16", "",             {heads, latent}, {{values, bf16}}},
      {"fp16", "fp16",         {heads, latent}, {{values, fp16}}},
      {"fp8",  "kv_e4m3",      {heads, latent}, {{values, e4m3}, tensor_scale}},
      {"e5m2", "kv_e5m2",      {heads, latent}, {{values, e5m2}, tensor_scale}},
      {"fnuz", "kv_e4m3_fnuz", {heads, latent}, {{values, e4m3_fnuz}, tensor_scale}},
      {"656",  "kv_656",       {latent},  {{values, e4m3, 512}, {scales, fp32, 4}, {rope, bf16, 64}}},
      {"584",  "kv_584",       {latent},  {{values, e4m3, 448}, {rope, bf16, 64},
                                           {scales, ue8m0, 7, page_end}, {padding, ue8m0, 1, page_end}}, 576},
      {"fp8",  "",             {indexer}, {{values, e4m3}, token_scale}},
      {"fnuz", "kv_e4m3_fnuz", {indexer}, {{values, e4m3_fnuz}, token_scale}}};
  // clang-format on
  return all;
}

const std::vector<PageLayout>& page_layouts() {
  using enum CacheKind;
  static const std::vector<PageLayout> all{{"nhd", "", {heads, latent, indexer}},
                                           {"hnd", "hnd_cache", {heads}, true},
                                           {"preshuffled", "preshuffled", {indexer}, false, 16}};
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

ref::Index CacheFormat::bytes_in(Plane::Place place, ref::Index dim) const {
  return offset_of({.place = place}, dim);
}

ref::Index CacheFormat::offset_of(const Plane& plane, ref::Index dim) const {
  ref::Index offset = 0;
  for (const Plane& earlier : planes) {
    if (&earlier == &plane) break;
    if (earlier.place == plane.place) offset += count_of(earlier, dim) * bytes_of(earlier.format);
  }
  return offset;
}

ref::Index CacheFormat::width(ref::Index dim) const {
  const Plane* rope = find(Plane::Content::rope);
  return count_of(planes.front(), dim) + (rope != nullptr ? rope->count : 0);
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
