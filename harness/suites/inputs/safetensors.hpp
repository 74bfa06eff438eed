// The safetensors format: the length of a JSON header, the header, and the tensors' bytes.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>

#include "harness/core/files.hpp"
#include "harness/tensors/problem.hpp"

namespace kvgate::harness {

// Contiguous, and at any alignment.
struct StoredTensor {
  kvgate_dtype dtype;
  Shape shape;
  std::span<const std::byte> bytes;

  // Of an int32 or int64 tensor; throws BadInput for any other.
  std::vector<Index> integers() const;
};

struct Safetensors {
  static constexpr Index max_header_bytes = 16 << 20;

  // Maps the file. Throws BadInput, naming the tensor or the field.
  static Safetensors read(const Path& path);
  void write(const Path& path) const;

  const StoredTensor* find(const std::string& name) const;

  std::map<std::string, StoredTensor> tensors = {};
  std::map<std::string, std::string> metadata = {};
  std::shared_ptr<const void> storage = {};  // Keeps the tensors' bytes alive.
};

// "bf16 [2, 64]"
std::string describe(kvgate_dtype dtype, const Shape& shape);

}  // namespace kvgate::harness
