// The operator of toy.py in C++, with a stated bound.
#include <kvgate/operator.h>

#include <array>
#include <cmath>
#include <cstdint>

namespace {

constexpr const char* description = R"({
  "name": "toy.beads", "bound": "stated",
  "axes": {"lanes": {"role": "requests", "default": 3}, "run": {"role": "length", "default": "9:4:0"},
           "knot": {"role": "tile", "default": 4}, "hue": {"role": "size", "default": 16, "multiple": 8}},
  "tensors": {"tint": {"role": "input", "dtype": "fp32", "dims": "lanes hue"},
              "jar": {"role": "input", "dtype": "fp32", "dims": "8 knot hue"},
              "string": {"role": "index", "dtype": "int32", "dims": "lanes run/knot", "into": "jar"},
              "count": {"role": "metadata", "dtype": "int32", "dims": "lanes"},
              "shade": {"role": "output", "dtype": "fp32", "dims": "lanes hue"}}})";

std::int32_t reference(void*, const kvgate_reference_call* call, kvgate_reply*) {
  const auto& [tint, jar, string, count, shade] = std::array{
      *call->arrays[0], *call->arrays[1], *call->arrays[2], *call->arrays[3], *call->arrays[4]};
  const auto knot = jar.shape[1];
  const auto hues = jar.shape[2];
  for (std::int64_t i = 0; i < tint.shape[0] * hues; ++i) {
    const double beads = count.values[i / hues];
    shade.values[i] = tint.values[i];
    for (std::int64_t bead = 0; bead < std::llround(beads); ++bead) {
      const auto row = std::llround(string.values[i / hues * string.shape[1] + bead / knot]);
      const double value = jar.values[(row * knot + bead % knot) * hues + i % hues];
      shade.values[i] += value / beads;
      shade.bounds[i] += 2 * std::abs(value) * 0x1p-24;
    }
  }
  return KVGATE_OK;
}

}  // namespace

const kvgate_operator_library* kvgate_operators() {
  static const kvgate_operator beads{sizeof beads, description, nullptr, reference};
  static const std::array all{&beads};
  static const kvgate_operator_library library{sizeof library, KVGATE_INTERFACE_VERSION, all.data(),
                                               1};
  return &library;
}
