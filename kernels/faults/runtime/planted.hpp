// How a kernel of this library is registered, and how it learns which switch is its own.
#pragma once

#include <cstdlib>
#include <map>
#include <set>
#include <string>

#include "faults/fault.hpp"
#include "faults/runtime/launch.hpp"

// A fault with the name of its kernel, and the same for its twin.
#define KVGATE_FAULT(fault)  \
  Named {                    \
    #fault, { Fault::fault } \
  }
#define KVGATE_TWIN(fault)                  \
  Named {                                   \
    #fault "_fixed", { Fault::fault, true } \
  }

namespace KVGATE_FAULTS {

struct Named {
  const char* name;
  Switches switches;
};

inline std::map<std::string, Switches>& switches_by_name() {
  static std::map<std::string, Switches> all;
  return all;
}

// What the kernels of one call to plant() say of themselves.
struct Claims {
  const char* op;
  std::string features;
  std::string declaration;

  Claims without(const std::string& feature) const {
    std::string rest = features + ",";
    rest.erase(rest.find(feature + ","), feature.size() + 1);
    rest.pop_back();
    return {op, rest, declaration};
  }
  Claims declaring(const std::string& other) const { return {op, features, other}; }
};

// Adds Kernel under each of these names.
template <class Kernel>
void plant(const Claims& claims, std::initializer_list<Named> faults) {
  static std::set<std::string> texts;
  const auto keep = [](const std::string& text) { return texts.insert(text).first->c_str(); };
  const std::string gpus = team::on_cuda ? ",oldest_gpu=sm_80" : "";
  for (const Named& fault : faults) {
    switches_by_name()[fault.name] = fault.switches;
    add_kernel<Kernel>({fault.name, claims.op, team::on_cuda ? KVGATE_CUDA : KVGATE_CPU,
                        keep(claims.features), keep(claims.declaration + gpus)});
  }
}

// Waits for a signal that nothing gives.
struct Hang {
  using Shared = NothingShared;
  float seconds;

  KVGATE_TEAM void operator()(Shared& /*shared*/, int64_t /*block*/) const {
    team::await(seconds, [] { return false; });
  }
};

// The base of every kernel here. Its one option, `patience`, is the seconds that a hang lasts.
class Planted {
 public:
  explicit Planted(const Setup& setup) : switches_(switches_by_name().at(setup.info.name)) {
    const std::string patience = setup.option("patience");
    if (patience.empty()) return;
    char* end = nullptr;
    switches_.patience = std::strtof(patience.c_str(), &end);
    const bool in_range = switches_.patience > 0 && switches_.patience <= most_patience;
    if (*end != '\0' || !in_range) {
      throw Refusal("patience", "expected seconds above 0 and up to 60, got " + patience);
    }
  }

 protected:
  const Switches& switches() const { return switches_; }
  bool has(Fault fault) const { return switches_.fault == fault; }
  bool fixed() const { return switches_.fixed; }

  // The faults that need nothing of the operator.
  void crash_or_hang(const Queue& queue) const {
    if (has(Fault::crash)) std::abort();
    if (has(Fault::hang)) launch(queue, {1}, Hang{switches_.patience});
  }

 private:
  static constexpr float most_patience = 60.0f;

  Switches switches_;
};

}  // namespace KVGATE_FAULTS
