#include "harness/faults/score.hpp"

#include <algorithm>
#include <map>

#include "harness/core/json.hpp"
#include "harness/results/serialise.hpp"

namespace kvgate::harness {
namespace {

Json as_json(const Search& search) {
  Json json{{"cases", search.cases}, {"seconds", search.seconds}};
  if (search.failure) {
    if (!search.suite.empty()) json["suite"] = search.suite;
    json["record"] = harness::as_json(*search.failure);
  } else if (!search.obstacle.empty()) {
    json["not_run"] = search.obstacle;
  }
  return json;
}

}  // namespace

Score score(const std::vector<Quarry>& quarries, const std::function<bool(const Quarry&)>& counts) {
  Score total;
  std::map<std::string, bool> incidents;
  for (const auto& quarry : quarries) {
    const auto& id = quarry.fault.id;
    if (quarry.fault.is_incident()) {
      const auto number = id.substr(0, id.find_first_not_of("0123456789", 1));
      incidents.emplace(number, true).first->second &= counts(quarry);
    } else if (counts(quarry)) {
      ++total.entries;
    }
  }
  total.incidents =
      std::ranges::count_if(incidents, [](const auto& entry) { return entry.second; });
  return total;
}

void write_hunt(const Path& path, const std::vector<Quarry>& quarries, const Facts& device) {
  auto list = Json::array();
  for (const auto& quarry : quarries) {
    Json json{{"id", quarry.fault.id},
              {"kernel", quarry.fault.kernel},
              {"caught", quarry.is_caught()},
              {"kvgate", as_json(quarry.gate)},
              {"usual", as_json(quarry.usual)}};
    if (quarry.memcheck.cases > 0) json["memcheck"] = as_json(quarry.memcheck);
    list.push_back(std::move(json));
  }
  write_file(path, dump({{"device", harness::as_json(device)}, {"faults", list}}, 1) + '\n');
}

}  // namespace kvgate::harness
