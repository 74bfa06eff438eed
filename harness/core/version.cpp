#include "harness/core/version.hpp"

namespace kvgate::harness {

Facts build_facts() {
  return {{"version", KVGATE_VERSION}, {"commit", KVGATE_COMMIT}, {"compiler", __VERSION__}};
}

}  // namespace kvgate::harness
