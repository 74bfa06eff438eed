#include "harness/tensors/cache_view.hpp"

#include <algorithm>

namespace kvgate::harness {
namespace {

constexpr std::byte low_nibble{0xf};

// [N, P, Hkv, row] or [N, P, row]
void describe_rows(CacheView& view, const Tensor& tensor) {
  const Index bytes = element_bytes(tensor.dtype);
  view.page_size = tensor.shape[1];
  view.token_stride = tensor.strides[1] * bytes;
  if (tensor.shape.size() == 4) {
    view.heads = tensor.shape[2];
    view.head_stride = tensor.strides[2] * bytes;
  }
}

void describe_scales(CacheView& view, const Problem& problem, const Tensor& tensor) {
  const CacheFormat& format = *tensor.packed.format;
  const Index dim = tensor.packed.dim;
  const Plane& scales = *format.find(Plane::Content::scales);
  view.group = view.values / scales.count_in(dim);
  view.scale_format = scales.format;
  view.rule = format.rule;
  view.scale_offset = format.offset_of(scales, dim);
  view.scale_token_stride = view.token_stride;
  view.scale_head_stride = view.head_stride;
  view.scale_stride = ref::bytes_of(scales.format);
  if (scales.place == Plane::Place::block) {
    view.run = view.group;
    view.run_offset = view.scale_stride;
    view.run_stride = view.scale_stride += view.run * ref::bits_of(view.format) / 8;
  } else if (const Tensor* own = problem.find(scale_cache_name(tensor.name))) {
    view.scale_offset = own->offset - tensor.offset;
    view.scale_token_stride = own->strides[1] * element_bytes(own->dtype);
    view.scale_head_stride = own->strides[2] * element_bytes(own->dtype);
  } else if (scales.place == Plane::Place::page_end) {
    view.scale_offset += view.page_size * view.token_stride;
    view.scale_token_stride = format.bytes_in(Plane::Place::page_end, dim);
  }
}

// Its rows are bytes. It is [N, bytes of a page] if planes follow the rows of a single head.
void describe_packed(CacheView& view, const Tensor& tensor) {
  const auto& [format, layout, dim] = tensor.packed;
  if (tensor.shape.size() == 2) {
    view.token_stride = format->bytes_in(Plane::Place::row, dim);
    view.page_size =
        view.page_bytes / (view.token_stride + format->bytes_in(Plane::Place::page_end, dim));
  } else {
    describe_rows(view, tensor);
  }
  view.format = format->values();
  view.split_nibbles = format->split_nibbles;
  view.padded = format->find(Plane::Content::padding) != nullptr;
  if (const Plane* rope = format->find(Plane::Content::rope)) {
    view.rope = rope->count;
    view.rope_offset = format->offset_of(*rope, dim);
  }
  view.values = format->width(dim) - view.rope;
  view.tile = layout->tile;
  view.run = view.tile > 0 ? view.tile : view.values;
  view.run_stride = view.tile * view.tile;
}

// Calls visit(byte, low, high) on each byte of a row of 4-bit values, with the indices of its two.
template <class Visit>
void for_each_pair(const CacheView& view, const CacheRow& row, Visit visit) {
  const Index half = view.run / 2;
  std::byte* run = view.row_at(row) + view.run_offset;
  for (Index first = 0; first < view.values; first += view.run, run += view.run_stride) {
    for (Index i = 0; i < half; ++i) {
      const Index low = first + (view.split_nibbles ? i : 2 * i);
      visit(run[i], low, low + (view.split_nibbles ? half : 1));
    }
  }
}

// Calls visit(run, offset, bytes) on each run of a row, with its offset among the row's codes.
template <class Visit>
void for_each_run(const CacheView& view, const CacheRow& row, Visit visit) {
  const Index bytes = ref::bytes_of(view.format);
  std::byte* run = view.row_at(row) + view.run_offset;
  for (Index first = 0; first < view.values; first += view.run, run += view.run_stride) {
    visit(run, first * bytes, view.run * bytes);
  }
}

}  // namespace

std::byte* CacheView::row_at(const CacheRow& row) const {
  std::byte* page = buffer.data() + offset + row.page * page_stride;
  if (tile == 0) return page + row.token * token_stride + row.head * head_stride;
  return page + round_down(row.token, tile) * values + row.token % tile * tile;
}

std::byte* CacheView::scale_at(const CacheRow& row, Index index) const {
  return row_at({row.page, 0}) + scale_offset + row.token * scale_token_stride +
         row.head * scale_head_stride + index * scale_stride;
}

std::vector<std::span<std::byte>> CacheView::whole_page(Index page) const {
  std::vector<std::span<std::byte>> parts;
  for (Index head = 0; head < (head_stride > page_stride ? heads : 1); ++head) {
    const auto rest =
        buffer.subspan(round_down(offset, page_stride) + head * head_stride + page * page_stride);
    parts.push_back(rest.first(std::min(std::ssize(rest), page_stride)));
  }
  return parts;
}

void CacheView::read_codes(const CacheRow& row, std::span<std::byte> to) const {
  if (ref::bits_of(format) == 4) {
    return for_each_pair(*this, row, [to](std::byte both, Index low, Index high) {
      to[low] = both & low_nibble;
      to[high] = both >> 4;
    });
  }
  for_each_run(*this, row, [to](const std::byte* run, Index at, Index bytes) {
    std::copy_n(run, bytes, &to[at]);
  });
}

void CacheView::write_codes(const CacheRow& row, std::span<const std::byte> from) const {
  if (ref::bits_of(format) == 4) {
    return for_each_pair(*this, row, [from](std::byte& both, Index low, Index high) {
      both = from[low] | from[high] << 4;
    });
  }
  for_each_run(*this, row, [from](std::byte* run, Index at, Index bytes) {
    std::copy_n(&from[at], bytes, run);
  });
}

void CacheView::read_stored(const CacheRow& row, std::span<double> to) const {
  RowCodes codes;
  read_codes(row, codes);
  ref::load_row(format, codes.data(), to);
}

void CacheView::read(const CacheRow& row, std::span<double> to) const {
  if (group == 0) return ref::load_row(format, row_at(row), to, head_scales[row.head]);
  read_stored(row, to.first(values));
  for (Index g = 0; g < groups(); ++g) {
    const double scale = head_scales[row.head] * ref::load(scale_format, scale_at(row, g));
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
    describe_packed(view, tensor);
    describe_scales(view, problem, tensor);
  } else {
    describe_rows(view, tensor);
    view.format = format_of(tensor.dtype);
    view.run = view.values = tensor.shape.back();
  }
  for (Index head = 0; head < view.heads; ++head) {
    view.head_scales.push_back(head_parameter(problem, scale_name(name), head, 1));
  }
  return view;
}

std::string scale_name(const std::string& cache) {
  return cache.substr(0, cache.rfind('_')) + "_scale";
}

}  // namespace kvgate::harness
