// What a kernel library says of its kernels, before any of them is set up.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "harness/cases/declaration.hpp"
#include "kvgate/kernel.h"

namespace kvgate::harness {

struct KernelInfo {
  std::string name;
  std::string op;
  kvgate_device_type device_type = KVGATE_CPU;
  std::string version = {};
  std::set<std::string> features = {};
  Declaration declaration = {};
};

// In the library's order. Throws BadInput with what is wrong with the library.
std::vector<KernelInfo> read_catalogue(const kvgate_library& library);

}  // namespace kvgate::harness
