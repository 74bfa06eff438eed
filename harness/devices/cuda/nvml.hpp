// What the management library tells of a GPU. It only reads; without the library it tells nothing.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "harness/core/finding.hpp"
#include "harness/core/shared_library.hpp"

namespace kvgate::harness::cuda {

class Nvml {
 public:
  explicit Nvml(const std::string& uuid);

  Facts facts() const;
  Facts readings() const;
  // Xid events are counted from the first call.
  Facts health() const;

 private:
  // Adds the value that `function` gives through its last argument, over `unit`, if it succeeds.
  template <class Value, class... Selector>
  void read(Facts& facts, const char* key, Value unit, const char* function,
            Selector... selector) const;
  void read_text(Facts& facts, const char* key, const char* function) const;
  template <class... Argument>
  bool succeeds(const char* function, Argument... arguments) const;
  std::optional<std::int64_t> field(unsigned id, unsigned scope = 0) const;
  void read_nvlinks(Facts& facts) const;
  void read_nvlink_errors(Facts& facts) const;
  void read_xids(Facts& facts) const;

  SharedLibrary library_{{"libnvidia-ml.so.1"}};
  void* gpu_ = nullptr;
  mutable std::optional<void*> events_;  // Null if the driver gives none.
  mutable std::int64_t xids_ = 0;
  mutable std::int64_t last_xid_ = 0;
};

}  // namespace kvgate::harness::cuda
