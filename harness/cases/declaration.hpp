// What a kernel says of its conventions and arithmetic. docs/kernels.md lists the keys.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/core/integers.hpp"

namespace kvgate::harness {

class Declaration {
 public:
  // Every key at its default.
  Declaration();

  // With "key=value,..." applied; a preset goes before single keys. Throws BadInput.
  Declaration with(std::string_view changes) const;

  const std::string& text(const std::string& key) const { return values_.at(key); }
  Index integer(const std::string& key) const;
  // Bytes past this tensor's end that the kernel may read.
  Index padding(const std::string& tensor) const;
  // The inputs that it wants in two parts as well, and the width of the first.
  std::map<std::string, Index> cuts() const;
  // The axes of a case that the kernel is compiled for.
  std::vector<std::string> compiles_on() const;
  // The compute capability, as 80, from which on every NVIDIA GPU gets the same launches.
  std::optional<Index> oldest_gpu() const;
  // The axes of which it takes only some values, and those.
  std::map<std::string, std::vector<std::string>> only() const;
  const std::map<std::string, std::string>& values() const { return values_; }

  // The keys whose values are not those of the other.
  std::map<std::string, std::string> changes_from(const Declaration& other) const;
  bool operator==(const Declaration&) const = default;

 private:
  std::map<std::string, std::string> values_;
};

// An unused part of a cache, which holds NaN unless the kernel declares `key=finite`.
struct CachePromise {
  std::string key;
  std::string region;
  std::string engines;  // How far they keep it.
};
const std::vector<CachePromise>& cache_promises();

}  // namespace kvgate::harness
