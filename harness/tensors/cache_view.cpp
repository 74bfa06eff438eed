#include "harness/tensors/cache_view.hpp"

#include <algorithm>

namespace kvgate::harness {
namespace {

// [N, P, Hkv, D] or [N, P, D]
void describe_plain(CacheView& view, const Tensor& tensor) {
  const Index bytes = element_bytes(tensor.dtype);
  view.format = format_of(tensor.dtype);
  view.values = tensor.shape.back();
  view.page_size = tensor.shape[1];
  view.token_stride = tensor.strides[1] * bytes;
  if (tensor.shape.size() == 4) {
    view.heads = tensor.shape[2];
    view.head_stride = tensor.strides[2] * bytes;
  }
}

void describe_656(CacheView& view, const Tensor& tensor) {
  view.format = Format::e4m3;
  view.page_size = tensor.shape[1];
  view.token_stride = view.scale_stride = tensor.strides[1];
  view.values = view.scale_offset = latent_dim;
  view.group = 128;
  view.rope = rope_dim;
  view.rope_offset = 528;
}

void describe_584(CacheView& view, const Tensor& tensor) {
  view.format = Format::e4m3;
  view.page_size = tensor.shape[1] / 584;
  view.token_stride = 576;
  view.values = view.rope_offset = latent_dim - rope_dim;
  view.rope = rope_dim;
  view.group = 64;
  view.scale_format = Format::ue8m0;
  view.scale_offset = view.page_size * view.token_stride;
  view.scale_stride = 8;
}

void describe_indexer(CacheView& view, const Problem& problem, Index dim) {
  view.format = problem.uses("kv_e4m3_fnuz") ? Format::e4m3_fnuz : Format::e4m3;
  view.preshuffled = problem.uses("preshuffled");
  view.page_size = view.page_bytes / (dim + indexer_scale_bytes);
  view.values = view.group = view.token_stride = dim;
  view.scale_offset = view.page_size * dim;
  view.scale_stride = indexer_scale_bytes;
}

}  // namespace

std::byte* CacheView::value_at(const CacheRow& row, Index index) const {
  std::byte* page = buffer.data() + offset + row.page * page_stride;
  if (!preshuffled) {
    return page + row.token * token_stride + row.head * head_stride + index * ref::bytes_of(format);
  }
  constexpr Index tile = preshuffle_tile;
  return page + round_down(row.token, tile) * values + round_down(index, tile) * tile +
         row.token % tile * tile + index % tile;
}

std::byte* CacheView::scale_at(const CacheRow& row, Index index) const {
  return value_at({row.page, 0}) + scale_offset + row.token * scale_stride +
         index * ref::bytes_of(scale_format);
}

std::span<std::byte> CacheView::whole_page(Index page) const {
  const auto rest = buffer.subspan(page * page_stride);
  return rest.first(std::min(std::ssize(rest), page_stride));
}

void CacheView::read_stored(const CacheRow& row, std::span<double> to) const {
  for (Index first = 0; first < std::ssize(to); first += run()) {
    ref::load_row(format, value_at(row, first),
                  to.subspan(first, std::min(run(), std::ssize(to) - first)));
  }
}

void CacheView::read(const CacheRow& row, std::span<double> to) const {
  if (group == 0) return ref::load_row(format, value_at(row), to, head_scales[row.head]);
  read_stored(row, to.first(values));
  for (Index g = 0; g < groups(); ++g) {
    const double scale = ref::load(scale_format, scale_at(row, g));
    for (double& value : to.subspan(g * group, group)) value *= scale;
  }
  ref::load_row(Format::bf16, rope_at(row), to.subspan(values));
}

CacheView cache_view(const Problem& problem, const std::string& name, Index indexer_dim) {
  const Tensor& tensor = problem.tensor(name);
  const Buffer& buffer = problem.buffer_of(tensor);
  CacheView view{.buffer = {buffer.host.get(), static_cast<std::size_t>(buffer.bytes)},
                 .offset = tensor.offset,
                 .pages = tensor.shape[0],
                 .page_bytes = contiguous_strides(tensor.shape)[0] * element_bytes(tensor.dtype),
                 .page_stride = tensor.strides[0] * element_bytes(tensor.dtype)};
  if (tensor.dtype != KVGATE_U8) {
    describe_plain(view, tensor);
  } else if (problem.uses("kv_656")) {
    describe_656(view, tensor);
  } else if (problem.uses("kv_584")) {
    describe_584(view, tensor);
  } else {
    describe_indexer(view, problem, indexer_dim);
  }
  for (Index head = 0; head < view.heads; ++head) {
    view.head_scales.push_back(head_parameter(problem, scale_name(name), head, 1));
  }
  return view;
}

std::string scale_name(const std::string& cache) {
  return cache.substr(0, cache.find('_')) + "_scale";
}

}  // namespace kvgate::harness
