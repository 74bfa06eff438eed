#include "harness/cases/placement.hpp"

#include <algorithm>
#include <array>

#include "harness/cases/operator.hpp"
#include "harness/core/error.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

using Kind = Placement::Kind;

// In the order of Kind.
constexpr std::array<std::string_view, 8> kind_names{
    "single", "remote", "heads", "requests", "context", "interleaved", "layers", "pipeline"};

}  // namespace

Placement::Placement(const Case& c) {
  const auto parts = split(c.text("placement"), '-');
  kind = static_cast<Kind>(std::ranges::find(kind_names, parts.front()) - kind_names.begin());
  if (parts.size() > 1) devices = std::stoi(parts.back());
}

Axis placement_axis() {
  std::vector<std::string> choices{"single"};
  for (std::size_t kind = 1; kind < kind_names.size(); ++kind) {
    for (const int devices : {2, 4, 8}) {
      choices.push_back(fmt::format("{}-{}", kind_names.at(kind), devices));
    }
  }
  return choice_axis(AxisRole::harness, "placement", choices,
                     "remote, heads, requests, context, interleaved, layers or pipeline, then -2, "
                     "-4 or -8 devices");
}

Axis gpus_axis() {
  return choice_axis(AxisRole::harness, "gpus", {"any", "real"},
                     "real: each device must be a GPU of its own");
}

std::string why_misplaced(const Case& c) {
  if (c.is_default("placement")) return c.is_default("gpus") ? "" : "gpus=real needs a placement";
  const Placement placement(c);
  const auto conflict = placement.splits() ? c.op().why_not_split(c, placement) : "";
  if (conflict.empty()) return "";
  return fmt::format("placement={} does not go with {}", c.text("placement"), conflict);
}

}  // namespace kvgate::harness
