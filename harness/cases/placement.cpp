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

std::string first_changed(const Case& c, std::initializer_list<const char*> axes) {
  for (const char* axis : axes) {
    if (c.has(axis) && !c.is_default(axis)) return fmt::format("{}={}", axis, c.text(axis));
  }
  return "";
}

std::string conflict_with_heads(const Case& c, int devices) {
  if (c.integer("heads") % devices != 0) return "heads=" + c.text("heads");
  if (!c.has("kv_heads")) return first_changed(c, {"out"});
  const Index kv_heads = c.integer("kv_heads");
  if (kv_heads % devices != 0 && devices % kv_heads != 0) return "kv_heads=" + c.text("kv_heads");
  return c.text("cache") == "hnd" ? "" : first_changed(c, {"cache"});
}

std::string conflict_with_split(const Case& c, const Placement& placement) {
  // A split follows the page table of dense, paged operators.
  if (!c.has("table") || !c.has("heads")) return "the operator " + c.op().name();
  if (!parse_integer(c.text("tokens"))) return "tokens=" + c.text("tokens");
  if (c.text("order") == "huge") return "order=huge";
  if (auto layout = first_changed(c, {"views", "table"}); !layout.empty()) return layout;
  if (placement.kind == Kind::heads) return conflict_with_heads(c, placement.devices);
  return placement.merges() ? first_changed(c, {"window", "sinks", "alibi", "mask"}) : "";
}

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
  return choice_axis("placement", choices,
                     "remote, heads, requests, context, interleaved, layers or pipeline, then -2, "
                     "-4 or -8 devices");
}

Axis gpus_axis() {
  return choice_axis("gpus", {"any", "real"}, "real: each device must be a GPU of its own");
}

std::string why_misplaced(const Case& c) {
  if (c.is_default("placement")) return c.is_default("gpus") ? "" : "gpus=real needs a placement";
  const Placement placement(c);
  const auto conflict = placement.splits() ? conflict_with_split(c, placement) : "";
  if (conflict.empty()) return "";
  return fmt::format("placement={} does not go with {}", c.text("placement"), conflict);
}

Facts topology(const Case& c, int devices, const Device& device) {
  const int gpus = device.type() == KVGATE_CUDA ? device.physical_count() : 0;
  if (c.text("gpus") == "real" && gpus < devices) {
    throw CannotRun("the case asks for {} real GPUs, and this run has {}", devices, gpus);
  }
  std::vector<std::string> homes(devices, "cpu");
  for (int logical = 0; gpus > 0 && logical < devices; ++logical) {
    homes[logical] = fmt::format("gpu{}", logical % gpus);
  }
  return {{"devices", Index{devices}},
          {"real_gpus", Index{std::min(gpus, devices)}},
          {"topology", join(homes, ",")}};
}

}  // namespace kvgate::harness
