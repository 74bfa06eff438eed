#include "harness/operators/splits/paged_splits.hpp"

#include "harness/operators/common/pool_shape.hpp"
#include "references/attention.hpp"

namespace kvgate::harness {
namespace {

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
  // Its scales are a second view of the same pages.
  if (format_of(c, CacheKind::heads)->bytes_in(Plane::Place::page_end, c.integer("dim")) > 0) {
    return "kv=" + c.text("kv");
  }
  return c.text("cache") == "hnd" ? "" : first_changed(c, {"cache"});
}

// The census bound grows with the runs of neighbouring keys whose sums are rounded. Each device has
// its own splits, and each of its runs is rounded in a split and again in the device's output.
Index rounded_runs(const Problem& whole, const Placement& placement) {
  const bool interleaved = placement.kind == Placement::Kind::interleaved;
  const Index runs = interleaved ? whole.tensor("page_table").shape[1] : placement.devices;
  const Index splits =
      whole.uses("splits") ? placement.devices * whole.integer("splits") : ref::most_splits;
  return splits + 2 * runs;
}

}  // namespace

std::string SplitOperator::why_not_split(const Case& c, const Placement& placement) const {
  if (!parse_integer(c.text("tokens"))) return "tokens=" + c.text("tokens");
  if (c.text("order") == "huge") return "order=huge";
  if (auto layout = first_changed(c, {"views", "table"}); !layout.empty()) return layout;
  if (placement.kind == Placement::Kind::heads) return conflict_with_heads(c, placement.devices);
  return placement.merges()
             ? first_changed(c, {"window", "chunk", "selected", "sinks", "alibi", "mask"})
             : "";
}

Split SplitOperator::split(const Case& c, const Problem& whole, const Placement& placement,
                           const Declaration& declaration) const {
  if (placement.kind == Placement::Kind::heads) return split_by_heads(whole, placement.devices);
  if (!placement.merges()) return Operator::split(c, whole, placement, declaration);
  Split split = split_by_context(whole, placement, declaration);
  split.allow_for_join = [runs = rounded_runs(whole, placement)](Problem& after,
                                                                 Declaration& declared) {
    declared = declared.with("partials=output");
    after.scalars["splits"] = runs;
    after.features.insert("splits");
  };
  return split;
}

}  // namespace kvgate::harness
