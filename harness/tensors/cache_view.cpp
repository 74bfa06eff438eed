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

// [N, P, bytes of a row], or [N, bytes of a page] if some planes follow the page's rows.
void describe_packed(CacheView& view, const Packed& packed) {
  const CacheFormat& format = *packed.format;
  const Index trailer = format.bytes_in(Plane::Place::page_end, packed.dim);
  view.format = format.values();
  view.tile = packed.layout->tile;
  view.token_stride = format.bytes_in(Plane::Place::row, packed.dim);
  view.page_size = view.page_bytes / (view.token_stride + trailer);
  view.padded = format.find(Plane::Content::padding) != nullptr;
  if (const Plane* rope = format.find(Plane::Content::rope)) {
    view.rope = rope->count;
    view.rope_offset = format.offset_of(*rope, packed.dim);
  }
  view.values = format.width(packed.dim) - view.rope;
  const Plane& scales = *format.find(Plane::Content::scales);
  const bool in_row = scales.place == Plane::Place::row;
  view.group = view.values / scales.count;
  view.scale_format = scales.format;
  view.scale_offset =
      (in_row ? 0 : view.page_size * view.token_stride) + format.offset_of(scales, packed.dim);
  view.scale_stride = in_row ? view.token_stride : trailer;
}

}  // namespace

std::byte* CacheView::value_at(const CacheRow& row, Index index) const {
  std::byte* page = buffer.data() + offset + row.page * page_stride;
  if (tile == 0) {
    return page + row.token * token_stride + row.head * head_stride + index * ref::bytes_of(format);
  }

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

CacheView cache_view(const Problem& problem, const std::string& name) {
  const Tensor& tensor = problem.tensor(name);
  const Buffer& buffer = problem.buffer_of(tensor);
  CacheView view{.buffer = {buffer.host.get(), static_cast<std::size_t>(buffer.bytes)},
                 .offset = tensor.offset,
                 .pages = tensor.shape[0],
                 .page_bytes = contiguous_strides(tensor.shape)[0] * element_bytes(tensor.dtype),
                 .page_stride = tensor.strides[0] * element_bytes(tensor.dtype)};
  if (tensor.packed.format != nullptr) {
    describe_packed(view, tensor.packed);
  } else {
    describe_plain(view, tensor);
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
