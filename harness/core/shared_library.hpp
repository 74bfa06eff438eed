// A library loaded at run time. It stays loaded, since it may have started threads.
#pragma once

#include <dlfcn.h>

#include <string>
#include <vector>

namespace kvgate::harness {

class SharedLibrary {
 public:
  // Loads the first of these that will load.
  explicit SharedLibrary(const std::vector<std::string>& candidates) {
    for (const auto& candidate : candidates) {
      handle_ = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
      if (handle_ != nullptr) return;
      error_ = dlerror();
    }
  }

  explicit operator bool() const { return handle_ != nullptr; }
  const std::string& error() const { return error_; }

  // Null if the library or the function is missing.
  template <class Function>
  Function* find(const char* name) const {
    return handle_ == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(handle_, name));
  }

 private:
  void* handle_ = nullptr;
  std::string error_;
};

}  // namespace kvgate::harness
