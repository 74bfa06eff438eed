// One call's arguments as they lie in host memory: buffers, the tensors in them, and scalars.
#pragma once

#include <cstddef>
#include <deque>
#include <initializer_list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "harness/core/finding.hpp"
#include "harness/core/integers.hpp"
#include "kvgate/kernel.h"

namespace kvgate::harness {

using Shape = std::vector<Index>;

Index element_bytes(kvgate_dtype dtype);
std::string_view dtype_name(kvgate_dtype dtype);
Shape contiguous_strides(const Shape& shape);

enum class Role {
  data,       // A read-only input, at the kernel's declared alignment.
  parameter,  // A small read-only input, such as a scale, at its element's alignment.
  metadata,   // As a parameter, and visible to plan: tables and lengths.
  output,     // Written by the kernel. It starts as poison, or as a cache to be updated.
};

struct ByteRange {
  Index begin;
  Index end;
  bool operator==(const ByteRange&) const = default;
};

// One allocation.
struct Buffer {
  std::string name;
  Role role;
  Index bytes;
  // The parts that exist, in rising order. Only a huge, sparse buffer has less than all of itself.
  std::vector<ByteRange> live;
  std::shared_ptr<std::byte> host = {};  // Null until Problem::allocate.

  Index live_bytes() const;
  // Gives it new host memory, with arbitrary contents.
  void allocate();
};

struct CacheFormat;
struct PageLayout;

// What the bytes of a cache's tensor are, where its dtype and strides do not say.
struct Packed {
  const CacheFormat* format = nullptr;
  const PageLayout* layout = nullptr;
  Index dim = 0;  // Values in a row, where the format leaves that to the case.

  bool operator==(const Packed&) const = default;
};

// A strided view of a buffer.
struct Tensor {
  std::string name;
  kvgate_dtype dtype;
  Shape shape;
  Shape strides;       // In elements.
  std::size_t buffer;  // Index into Problem::buffers.
  Index offset = 0;    // In bytes.
  Index overhang = 0;  // Elements past the end of each row that the kernel may also write.
  Packed packed = {};

  Index elements() const;
  // Bytes from the first element to just past the last, its overhang included.
  Index span() const;
  // Byte offset in the buffer of the element whose leading indices are these, the rest being 0.
  Index offset_of(std::initializer_list<Index> indices) const;
  bool operator==(const Tensor&) const = default;
};

// The least that any kernel must do.
struct Work {
  double bytes = 0;
  double flops = 0;
  bool fp8_products = false;  // Tensor cores make those at twice the rate.
};

// The unused parts of a cache in which a kernel has declared that it needs finite values.
struct FiniteParts {
  bool page_tail = false;
  bool freed_pages = false;

  bool operator==(const FiniteParts&) const = default;
};

// Copies share their buffers' memory.
struct Problem {
  std::string op;
  std::string pattern;  // The data pattern, where that lets a tighter judgement hold; else empty.
  std::deque<Buffer> buffers;
  std::deque<Tensor> tensors;
  std::map<std::string, Scalar> scalars;
  std::set<std::string> features;  // Those that a kernel must accept, abilities included.
  Work work;
  FiniteParts finite;

  // A tensor with a buffer of its own, of exactly its span. No strides means contiguous.
  Tensor& add(const std::string& name, Role role, kvgate_dtype dtype, const Shape& shape,
              const Shape& strides = {}, Index overhang = 0);
  // A buffer for several tensors to share; returns its index.
  std::size_t add_buffer(const std::string& name, Role role, Index bytes);

  // Gives every buffer that has none its host memory, with arbitrary contents.
  void allocate();
  // A copy whose outputs have memory of their own, with the same contents.
  Problem with_own_outputs() const;

  const Tensor* find(std::string_view name) const;
  const Tensor& tensor(std::string_view name) const;
  const Buffer& buffer_of(const Tensor& tensor) const { return buffers[tensor.buffer]; }

  template <class T = std::byte>
  T* data(const Tensor& tensor, std::initializer_list<Index> indices = {}) const {
    return reinterpret_cast<T*>(buffer_of(tensor).host.get() + tensor.offset_of(indices));
  }

  Index integer(const std::string& name) const { return std::get<Index>(scalars.at(name)); }
  double real(const std::string& name) const { return std::get<double>(scalars.at(name)); }
  bool uses(const std::string& feature) const { return features.contains(feature); }
  Index live_bytes() const;
};

}  // namespace kvgate::harness
