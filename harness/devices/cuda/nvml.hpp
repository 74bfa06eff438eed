// What the management library tells of a GPU. It only reads; without the library it tells nothing.
#pragma once

#include <string>

#include "harness/core/finding.hpp"
#include "harness/core/shared_library.hpp"

namespace kvgate::harness::cuda {

class Nvml {
 public:
  explicit Nvml(const std::string& uuid);

  Facts facts() const;
  Facts readings() const;
  Facts health() const;

 private:
  // Adds the value that `function` gives through its last argument, over `unit`, if it succeeds.
  template <class Value, class... Selector>
  void read(Facts& facts, const char* key, Value unit, const char* function,
            Selector... selector) const;
  void read_text(Facts& facts, const char* key, const char* function) const;

  SharedLibrary library_{{"libnvidia-ml.so.1"}};
  void* gpu_ = nullptr;
};

}  // namespace kvgate::harness::cuda
