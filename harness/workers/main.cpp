// kvgate-worker LIBRARY: the worker for kernels in a shared object.
#include <cstdio>
#include <string>

#include "harness/core/shared_library.hpp"
#include "kvgate/worker.h"

int main(int argc, char** argv) {
  if (argc != 2 || kvgate_is_worker() == 0) {
    std::fputs("kvgate-worker is started by kvgate; run `kvgate --help`\n", stderr);
    return 2;
  }
  const kvgate::harness::SharedLibrary library({argv[1]});
  if (!library) {
    return kvgate_serve(nullptr, ("it cannot be loaded as a library: " + library.error()).c_str());
  }
  const auto list_kernels = library.find<decltype(kvgate_kernels)>("kvgate_kernels");
  if (const auto list_operators = library.find<decltype(kvgate_operators)>("kvgate_operators")) {
    kvgate_add_operators(list_operators());
    const kvgate_library none{sizeof(kvgate_library), KVGATE_INTERFACE_VERSION};
    if (list_kernels == nullptr) return kvgate_serve(&none, nullptr);
  }
  if (list_kernels == nullptr) {
    return kvgate_serve(nullptr,
                        "it is no kernel library: it does not export kvgate_kernels(). See "
                        "kvgate/kernel.h");
  }
  return kvgate_serve(list_kernels(), "its kvgate_kernels() returned null");
}
