#include "harness/checks/check.hpp"

#include <algorithm>

namespace kvgate::harness {

std::vector<std::string> checks_for(const Case& c, const std::vector<std::string>& names) {
  for (const auto& name : names) Checks::find(name);
  // The other checks run on one device, and would say nothing of the placement.
  auto chosen = c.is_default("placement") ? Checks::names() : std::vector<std::string>{"placement"};
  std::erase_if(chosen, [&](const std::string& name) {
    const auto& check = Checks::find(name);
    const bool wanted = names.empty() ? check.traits().stock : std::ranges::count(names, name) > 0;
    return !wanted || !check.applies(c);
  });
  std::ranges::stable_sort(chosen, {},
                           [](const auto& name) { return Checks::find(name).traits().rank; });
  return chosen;
}

bool any_timed(const std::vector<std::string>& names) {
  return std::ranges::any_of(names, [](auto& name) { return Checks::find(name).traits().timed; });
}

}  // namespace kvgate::harness
