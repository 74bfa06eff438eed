#include "harness/suites/suite.hpp"

#include <algorithm>
#include <unordered_map>

#include "harness/core/files.hpp"
#include "harness/suites/suite_file.hpp"

namespace kvgate::harness {
namespace {

// An empty list stands for every check.
void merge_checks(std::vector<std::string>& checks, const std::vector<std::string>& more) {
  if (more.empty()) checks.clear();
  if (checks.empty()) return;
  for (const auto& check : more) {
    if (std::ranges::count(checks, check) == 0) checks.push_back(check);
  }
}

}  // namespace

std::vector<std::string> suite_names() { return stems_in(share_folder() / "suites", ".json"); }

Suite load_suite(const std::string& name_or_path, const SuiteContext& context) {
  auto [suite, groups] = read_suite_file(name_or_path);
  std::unordered_map<std::string, std::size_t> places;
  for (const auto& group : groups) {
    for (auto& c : group.expand(context)) {
      const auto [place, fresh] = places.emplace(c.id(), suite.entries.size());
      if (fresh) {
        suite.entries.push_back({std::move(c), group.name, group.checks});
      } else {
        merge_checks(suite.entries[place->second].checks, group.checks);
      }
    }
  }
  return suite;
}

}  // namespace kvgate::harness
