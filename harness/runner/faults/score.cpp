#include "harness/runner/faults/score.hpp"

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

Score score(const std::vector<FaultResult>& results,
            const std::function<bool(const FaultResult&)>& counts) {
  Score total;
  std::map<std::string, bool> incidents;
  for (const auto& result : results) {
    const auto& id = result.fault.id;
    if (result.fault.is_incident()) {
      const auto number = id.substr(0, id.find_first_not_of("0123456789", 1));
      incidents.emplace(number, true).first->second &= counts(result);
    } else if (counts(result)) {
      ++(id.starts_with("B") ? total.entries : total.later);
    }
  }
  total.incidents =
      std::ranges::count_if(incidents, [](const auto& entry) { return entry.second; });
  return total;
}

void write_fault_results(const Path& path, const std::vector<FaultResult>& results,
                         const Facts& device) {
  auto list = Json::array();
  for (const auto& result : results) {
    Json json{{"id", result.fault.id},
              {"kernel", result.fault.kernel},
              {"caught", result.is_caught()},
              {"kvgate", as_json(result.gate)},
              {"usual", as_json(result.usual)}};
    if (result.memcheck.cases > 0) json["memcheck"] = as_json(result.memcheck);
    list.push_back(std::move(json));
  }
  write_file(path, dump({{"device", harness::as_json(device)}, {"faults", list}}, 1) + '\n');
}

}  // namespace kvgate::harness
