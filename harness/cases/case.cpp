#include "harness/cases/case.hpp"

#include <algorithm>

#include "harness/cases/operator.hpp"
#include "harness/cases/placement.hpp"
#include "harness/core/error.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {

Case::Case(const Operator& op) : op_(&op) {
  for (const auto& axis : op.axes()) values_.push_back(axis.fallback);
}

Case Case::parse(std::string_view id) try {
  const auto slash = std::min(id.find('/'), id.size());
  const auto& op = Operators::find(std::string(id.substr(0, slash)));
  const auto pairs = parse_pairs(id.substr(std::min(slash + 1, id.size())));
  const bool dumped = std::ranges::count(pairs, "dump", &Pairs::value_type::first) > 0;
  Case parsed(dumped ? replayed(op) : op);
  for (const auto& [axis, value] : pairs) parsed.set(axis, value);
  if (const auto why = parsed.why_invalid(); !why.empty()) throw BadInput("{}", why);
  return parsed;
} catch (const BadInput& error) {
  throw BadInput("case id '{}': {}", id.substr(0, 300), error.what());
}

std::string Case::id() const {
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < values_.size(); ++i) {
    const auto& axis = op_->axes()[i];
    if (values_[i] != axis.fallback) parts.push_back(axis.name + "=" + values_[i]);
  }
  return op_->name() + "/" + join(parts, ",");
}

bool Case::has(std::string_view axis) const {
  return std::ranges::count(op_->axes(), axis, &Axis::name) > 0;
}

bool Case::is_default(std::string_view axis) const {
  return text(axis) == op_->axes()[index_of(axis)].fallback;
}

const std::string& Case::text(std::string_view axis) const { return values_[index_of(axis)]; }

Index Case::integer(std::string_view axis) const {
  if (const auto value = parse_integer(text(axis))) return *value;
  throw std::logic_error(fmt::format("{}={} is no integer", axis, text(axis)));
}

double Case::real(std::string_view axis) const {
  if (const auto value = parse_real(text(axis))) return *value;
  throw std::logic_error(fmt::format("{}={} is no number", axis, text(axis)));
}

Case Case::with(std::string_view axis, const std::string& value) const {
  Case changed = *this;
  changed.set(axis, value);
  return changed;
}

std::optional<Case> Case::changed(const Pairs& change) const try {
  Case c = *this;
  for (const auto& [axis, value] : change) {
    if (has(axis)) c.set(axis, value);
  }
  return c.why_invalid().empty() ? std::optional(c) : std::nullopt;
} catch (const BadInput&) {
  return std::nullopt;
}

const std::string& Case::axis(AxisRole role) const {
  static const std::string none;
  const Axis* found = op_->description().axis(role);
  return found != nullptr ? found->name : none;
}

std::string Case::why_invalid() const {
  const auto why = op_->why_invalid(*this);
  return why.empty() ? why_misplaced(*this) : why;
}

std::size_t Case::index_of(std::string_view axis) const {
  const auto& axes = op_->axes();
  const auto found = std::ranges::find(axes, axis, &Axis::name);
  if (found != axes.end()) return static_cast<std::size_t>(found - axes.begin());
  std::vector<std::string> names(axes.size());
  std::ranges::transform(axes, names.begin(), &Axis::name);
  throw BadInput("{}", unknown("axis", axis, names));
}

void Case::set(std::string_view axis, const std::string& value) {
  const auto index = index_of(axis);
  try {
    values_[index] = op_->axes()[index].canonical(value);
  } catch (const BadInput& error) {
    throw BadInput("{}: {}", axis, error.what());
  }
}

Unused unused_of(const Case& c) {
  const std::string& name = c.text("unused");
  if (name == "nan") return Unused::nan;
  if (name == "zero") return Unused::zero;
  return name == "huge" ? Unused::huge : Unused::plausible;
}

}  // namespace kvgate::harness
