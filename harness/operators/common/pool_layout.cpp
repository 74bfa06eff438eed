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

// Where one part lies within a page stride, in bytes.
struct Packing {
  Index stride;
  Index offset = 0;
};

// Of one head, where heads are outside the pages.
Index part_bytes(const PoolShape& shape, const std::vector<PoolTensor>& part) {
  const PoolTensor& last = part.back();
  if (shape.layout->heads == PageLayout::Heads::in_pool) {
    return last.page[0] * last.strides[0] * element_bytes(last.dtype);
  }
  // Rows that have gaps keep the last one too, so that pages stay as aligned as rows.
  return std::max(last.page_bytes(), last.page[0] * last.strides[0] * element_bytes(last.dtype));
}

// How the buffers of K and of V are joined: in each page, one pool after the other, or not.
enum class Joining { none, paired, stacked };

// A layout that has a way of its own goes before the declaration.
Joining joining_of(const PoolShape& shape, const Paging& paging, const Declaration& declaration) {
  if (paging.cache == "combined" || paging.cache == "layers") return Joining::paired;
  const auto& pools = declaration.text("kv_pools");
  if (shape.parts.size() == 1 || paging.sides > 1 || pools == "apart" || pools == "packed")
    return Joining::none;
  return pools == "paired" ? Joining::paired : Joining::stacked;
}

// With K and then V in each row, if the kernel declares that and the layout is the plain one.
PoolShape as_declared(PoolShape shape, const Paging& paging, const Declaration& declaration) {
  const bool plain = paging.cache == "nhd" && paging.sides == 1 && shape.parts.size() == 2 &&
                     shape.parts[0].size() == 1;
  if (!plain || declaration.text("kv_pools") != "packed") return shape;
  PoolTensor k = shape.parts[0][0];
  PoolTensor v = shape.parts[1][0];
  const Index pitch = k.page[2] + v.page[2];
  k.strides = v.strides = {k.page[1] * pitch, pitch, 1};
  v.offset = k.page[2] * element_bytes(k.dtype);
  shape.parts = {{k, v}};
  return shape;
}

std::vector<Packing> packings_of(const PoolShape& shape, const Paging& paging, Index alignment,
                                 bool paired) {
  const Index multiple = std::lcm(shape.format->stride_multiple, stride_alignment);
  std::vector<Packing> packings;
  Index layer = 0;
  for (const auto& part : shape.parts) {
    const Index bytes = part_bytes(shape, part);
    Index stride = round_up(bytes, shape.format->stride_multiple);
    if (paging.cache == "padded") stride = round_up(stride + page_padding, multiple);
    // Under an interleaved table, a page is either K or V.
    if (paging.sides > 1) layer = 0;
    packings.push_back({stride, paired ? layer : 0});
    layer += round_up(bytes, std::lcm(multiple, alignment));
  }
  if (!paired) return packings;
  // This layer is the last, so that the pool ends where its buffer does.
  const Index layers = paging.cache == "layers" ? packed_layers : 1;
  for (Packing& packing : packings)
    packing = {layers * layer, (layers - 1) * layer + packing.offset};
  return packings;
}

struct PageRange {
  Index begin;
  Index end;
};

// The pages that exist. A huge pool has some at its start and some on both sides of each offset at
// which 32 bits, signed or not, run out of bytes or of elements.
std::vector<PageRange> pages_that_exist(const Paging& paging, Index stride, Index element) {
  const Index pages = paging.logical_pages() * paging.sides;
  if (paging.order != "huge") return {{0, pages}};
  constexpr Index limit = Index{1} << 31;
  const std::set<Index> boundaries{0, limit, 2 * limit, limit * element, 2 * limit * element};
  const Index each_side = ceil_div(pages, 2 * std::ssize(boundaries));
  std::vector<PageRange> ranges{{0, 0}};
  for (const Index boundary : boundaries) {
    const Index begin = boundary / stride + 1 - each_side;
    if (begin > ranges.back().end) ranges.push_back({begin, begin});
    ranges.back().end += 2 * each_side;
  }
  return ranges;
}

void add_live_pages(Buffer& buffer, const std::vector<PageRange>& pages, Index stride,
                    Index offset) {
  for (const auto& [begin, end] : pages) {
    // A second pool's first pages go on from the first's last.
    if (begin > 0 || buffer.live.empty()) buffer.live.push_back({offset + begin * stride, 0});
    buffer.live.back().end = offset + end * stride;
  }
}

Tensor paged(const PoolTensor& page, const PoolShape& shape, const Packing& packing, Index pages) {
  Tensor tensor{.name = page.name,
                .dtype = page.dtype,
                .shape = page.page,
                .strides = page.strides,
                .offset = packing.offset + page.offset};
  if (shape.format->packed() && page.dim > 0)
    tensor.packed = {shape.format, shape.layout, page.dim};
  tensor.shape.insert(tensor.shape.begin(), pages);
  tensor.strides.insert(tensor.strides.begin(), packing.stride / element_bytes(page.dtype));
  if (shape.layout->heads == PageLayout::Heads::in_pool)
    tensor.strides[2] = pages * tensor.strides[0];
  return tensor;
}

}  // namespace

void lay_out_pools(Problem& problem, const PoolShape& given, const Paging& paging,
                   const PoolOptions& options) {
  const PoolShape shape = as_declared(given, paging, options.declaration);
  const Joining joining = joining_of(shape, paging, options.declaration);
  auto packings = packings_of(shape, paging, options.declaration.integer("alignment"),
                              joining == Joining::paired);
  // K and V have the same pages, so the one of the smaller stride must pass every boundary.
  const auto pages =
      pages_that_exist(paging, std::ranges::min(packings, {}, &Packing::stride).stride,
                       element_bytes(shape.parts[0][0].dtype));
  const bool one_buffer = paging.sides > 1 || joining != Joining::none || shape.parts.size() == 1;
  std::size_t buffer = 0;
  for (std::size_t i = 0; i < shape.parts.size(); ++i) {
    const Index stride = packings[i].stride;
    if (i == 0 || !one_buffer) {
      const bool of_both = one_buffer && shape.names().size() > 1;
      buffer = problem.add_buffer(of_both ? "kv_cache" : shape.parts[i][0].name, options.role, 0);
      problem.buffers[buffer].live.clear();
    }
    const bool follows = i > 0 && joining == Joining::stacked;
    if (follows) packings[i].offset = round_up(pages.back().end * packings[0].stride, stride);
    if (i == 0 || !one_buffer || follows) {
      add_live_pages(problem.buffers[buffer], pages, stride, follows ? packings[i].offset : 0);
    }
    for (const PoolTensor& page : shape.parts[i]) {
      Tensor& tensor =
          problem.tensors.emplace_back(paged(page, shape, packings[i], pages.back().end));
      tensor.buffer = buffer;
      Buffer& memory = problem.buffers[buffer];
      memory.bytes = memory.live.back().end = tensor.offset + tensor.span();
      if (page.dim > 0 && shape.format->bytes_in(Plane::Place::own_tensor, page.dim) > 0) {
        problem.add(scale_name(page.name), Role::parameter, KVGATE_F32, {options.scales});
      }
    }
    const Index tight = round_up(part_bytes(shape, shape.parts[i]), shape.format->stride_multiple);
    const bool declared =
        joining == Joining::paired && paging.cache == shape.layout->name && stride == 2 * tight;
    if (stride > tight && !declared) problem.features.insert("strided_cache");
  }
  if (!shape.format->feature.empty())
    problem.features.insert(options.prefix + shape.format->feature);
  problem.features.insert(shape.layout->features.begin(), shape.layout->features.end());
  problem.features.insert(shape.features.begin(), shape.features.end());
  problem.finite = {options.declaration.text("page_tail") == "finite",
                    options.declaration.text("freed_pages") == "finite"};
}

PageMap map_pages(const Problem& problem, const std::string& cache, const Paging& paging) {
  const Tensor& tensor = problem.tensor(cache);
  const Index stride = tensor.strides[0] * element_bytes(tensor.dtype);
  std::vector<std::int32_t> pages;
  for (const auto& [begin, end] : problem.buffer_of(tensor).live) {
    for (Index page = begin / stride; page * stride < end && page < tensor.shape[0]; ++page) {
      pages.push_back(page);
    }
  }
  return {paging, std::move(pages)};
}

}  // namespace kvgate::harness
