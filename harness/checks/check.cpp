#include "harness/checks/check.hpp"

#include <algorithm>
#include "harness/cases/operator.hpp"

namespace kvgate::harness {

namespace {

// With their reasons, which are empty for those that apply.
Pairs wanted_checks(const Case& c, const std::vector<std::string>& names) {
  for (const auto& name : names) Checks::find(name);
  Pairs wanted;
  for (const auto& name : Checks::names()) {
    const auto& check = Checks::find(name);
    if (names.empty() ? !check.traits().stock : std::ranges::count(names, name) == 0) continue;
    const bool misplaced = !c.is_default("placement") && name != "placement";
    wanted.emplace_back(
        name, misplaced ? "it runs on one device, and the case has a placement" : check.why_not(c));
  }
  std::ranges::stable_sort(
      wanted, {}, [](const auto& check) { return Checks::find(check.first).traits().rank; });
  return wanted;
}

}  // namespace

std::vector<std::string> checks_for(const Case& c, const std::vector<std::string>& names) {
  std::vector<std::string> chosen;
  for (const auto& [name, why_not] : wanted_checks(c, names)) {
    if (why_not.empty()) chosen.push_back(name);
  }
  return chosen;
}

Pairs checks_not_for(const Case& c, const std::vector<std::string>& names) {
  auto others = wanted_checks(c, names);
  std::erase_if(others, [](const auto& check) { return check.second.empty(); });
  return others;
}

std::string why_not_varied(const Case& c) {
  return c.op().description().generated ? "" : "the shapes and data of a dump cannot be varied";
}

bool any_timed(const std::vector<std::string>& names) {
  return std::ranges::any_of(names, [](auto& name) { return Checks::find(name).traits().timed; });
}

}  // namespace kvgate::harness
