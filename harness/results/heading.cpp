#include "harness/results/heading.hpp"

#include <fmt/chrono.h>

#include <ctime>

#include "harness/core/json.hpp"
#include "harness/core/machine.hpp"
#include "harness/core/version.hpp"
#include "harness/operators/operator.hpp"
#include "harness/results/serialise.hpp"

namespace kvgate::harness {

Json as_json(const Heading& heading) {
  Json json{{"schema_version", schema_version},
            {"command", heading.command},
            {"started", fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr)))},
            {"guard", heading.guard},
            {"environment",
             {{"kvgate", as_json(build_facts())},
              {"host", as_json(host_facts())},
              {"device", as_json(heading.device)},
              {"readings", as_json(heading.readings)}}},
            {"suites", Json::array()},
            {"shard", {{"index", heading.shard.index}, {"count", heading.shard.count}}},
            {"kernels", Json::array()}};
  if (!heading.commit.empty()) json["environment"]["commit"] = heading.commit;
  for (const auto& [name, version, hash] : heading.suites) {
    json["suites"].push_back({{"name", name}, {"version", version}, {"hash", hash}});
  }
  for (const auto& kernel : heading.kernels) {
    auto operators = Json::object();
    for (const auto& info : kernel.operators) operators[info.op] = as_json(info);
    json["kernels"].push_back({{"name", kernel.name},
                               {"given", kernel.given},
                               {"role", kernel.role},
                               {"hash", kernel.hash},
                               {"operators", operators}});
  }
  for (const auto& op : Operators::names()) {
    for (const auto& axis : Operators::find(op).axes())
      json["defaults"][op][axis.name] = axis.fallback;
  }
  return json;
}

std::string why_different(const Json& before, const Json& now) {
  for (const char* place :
       {"/schema_version", "/command", "/guard", "/shard", "/suites", "/environment/device/name"}) {
    const Json::json_pointer pointer(place);
    if (!before.is_object() || !before.contains(pointer)) return "it is no kvgate results file";
    if (before[pointer] != now[pointer]) {
      return fmt::format("its {} is {}, and this run's is {}", place + 1, dump(before[pointer]),
                         dump(now[pointer]));
    }
  }
  const auto builds = [](const Json& heading) {
    std::string text;
    for (const auto& kernel : heading.at("kernels")) {
      text += fmt::format("{}{} (build {})", text.empty() ? "" : ", ", as_text(kernel.at("name")),
                          kernel.value("hash", ""));
    }
    return text;
  };
  if (builds(before) == builds(now)) return "";
  return fmt::format("it is of {}, and this run is of {}", builds(before), builds(now));
}

}  // namespace kvgate::harness
