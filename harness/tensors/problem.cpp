#include "harness/tensors/problem.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <numeric>

#include "harness/core/error.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

struct DtypeFacts {
  std::string_view name;
  Index bytes;
};

// In the order of kvgate_dtype.
constexpr std::array<DtypeFacts, 9> dtypes{{{"fp32", 4},
                                            {"fp16", 2},
                                            {"bf16", 2},
                                            {"e4m3", 1},
                                            {"e5m2", 1},
                                            {"e4m3_fnuz", 1},
                                            {"int32", 4},
                                            {"int64", 8},
                                            {"uint8", 1}}};

// Large buffers are mapped, so that the holes of a sparse one cost nothing.
std::shared_ptr<std::byte> allocate_host(const Buffer& buffer) {
  const auto bytes = static_cast<std::size_t>(buffer.bytes);
  if (bytes < (1U << 21)) return {new std::byte[bytes], std::default_delete<std::byte[]>()};
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) {
    throw CannotRun("no host memory for {} ({})", buffer.name,
                    human_bytes(static_cast<double>(bytes)));
  }
  if (buffer.live_bytes() == buffer.bytes) madvise(data, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(data), [bytes](std::byte* held) { munmap(held, bytes); }};
}

}  // namespace

Index element_bytes(kvgate_dtype dtype) { return dtypes.at(dtype).bytes; }
std::string_view dtype_name(kvgate_dtype dtype) { return dtypes.at(dtype).name; }

Shape contiguous_strides(const Shape& shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), Index{1},
                      std::multiplies<>());
  return strides;
}

Index Buffer::live_bytes() const {
  Index sum = 0;
  for (const auto& range : live) sum += range.end - range.begin;
  return sum;
}

void Buffer::allocate() { host = allocate_host(*this); }

Index Tensor::elements() const {
  return std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies<>());
}

Index Tensor::span() const {
  if (std::ranges::count(shape, 0) > 0) return 0;
  Index last = overhang;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return (last + 1) * element_bytes(dtype);
}

Index Tensor::offset_of(std::initializer_list<Index> indices) const {
  return offset + element_bytes(dtype) *
                      std::inner_product(indices.begin(), indices.end(), strides.begin(), Index{0});
}

Tensor& Problem::add(const std::string& name, Role role, kvgate_dtype dtype, const Shape& shape,
                     const Shape& strides, Index overhang) {
  Tensor tensor{.name = name,
                .dtype = dtype,
                .shape = shape,
                .strides = strides.empty() ? contiguous_strides(shape) : strides,
                .overhang = overhang};
  tensor.buffer = add_buffer(name, role, tensor.span());
  return tensors.emplace_back(std::move(tensor));
}

std::size_t Problem::add_buffer(const std::string& name, Role role, Index bytes) {
  buffers.push_back({name, role, bytes, {{0, bytes}}});
  return buffers.size() - 1;
}

void Problem::allocate() {
  for (auto& buffer : buffers) {
    if (!buffer.host) buffer.allocate();
  }
}

Problem Problem::with_own_outputs() const {
  Problem copy = *this;
  for (auto& buffer : copy.buffers) {
    if (buffer.role != Role::output) continue;
    const auto shared = std::exchange(buffer.host, allocate_host(buffer));
    for (const auto& [begin, end] : buffer.live) {
      std::copy(shared.get() + begin, shared.get() + end, buffer.host.get() + begin);
    }
  }
  return copy;
}

const Tensor* Problem::find(std::string_view name) const {
  const auto found = std::ranges::find(tensors, name, &Tensor::name);
  return found == tensors.end() ? nullptr : &*found;
}

const Tensor& Problem::tensor(std::string_view name) const {
  if (const auto* found = find(name)) return *found;
  throw std::logic_error(fmt::format("{} has no tensor '{}'", op, name));
}

Index Problem::live_bytes() const {
  Index sum = 0;
  for (const auto& buffer : buffers) sum += buffer.live_bytes();
  return sum;
}

}  // namespace kvgate::harness
