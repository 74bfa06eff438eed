#include "harness/results/run_header.hpp"

#include <fmt/chrono.h>

#include <ctime>

#include "harness/cases/operator.hpp"
#include "harness/core/json.hpp"
#include "harness/core/machine.hpp"
#include "harness/core/version.hpp"
#include "harness/results/serialise.hpp"

namespace kvgate::harness {

Json as_json(const RunHeader& header) {
  Json json{{"schema_version", schema_version},
            {"command", header.command},
            {"started", fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr)))},
            {"guard", header.guard},
            {"environment",
             {{"kvgate", as_json(build_facts())},
              {"host", as_json(host_facts())},
              {"device", as_json(header.device)},
              {"readings", as_json(header.readings)}}},
            {"suites", Json::array()},
            {"shard", {{"index", header.shard.index}, {"count", header.shard.count}}},
            {"kernels", Json::array()}};
  if (!header.commit.empty()) json["environment"]["commit"] = header.commit;
  for (const auto& [name, version, hash, draw] : header.suites) {
    json["suites"].push_back({{"name", name}, {"version", version}, {"hash", hash}});
    if (draw) json["suites"].back()["draw"] = *draw;
  }
  for (const auto& kernel : header.kernels) {
    auto operators = Json::object();
    for (const auto& info : kernel.operators) operators[info.op] = as_json(info);
    json["kernels"].push_back({{"name", kernel.name},
                               {"given", kernel.given},
                               {"role", kernel.role},
                               {"hash", kernel.hash},
                               {"operators", operators}});
  }
  json["settings"] = as_json(header.settings);
  for (const auto& [what, cases] : header.inapplicable) {
    json["not_applicable"].push_back(
        {{"check", what[0]}, {"operator", what[1]}, {"reason", what[2]}, {"cases", cases}});
  }
  for (const auto& op : Operators::names()) {
    if (const auto& own = Operators::find(op).description(); !own.source.empty()) {
      json["operators"][op] = {{"hash", own.hash},
                               {"bound", bound_names.at(static_cast<std::size_t>(own.bound))},
                               {"description", Json::parse(own.source)}};
    }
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
  const Json settings = before.value("settings", Json::object());
  for (const auto& [name, value] : settings.items()) {
    const auto ours = now.at("settings").value(name, Json());
    if (value != ours)
      return fmt::format("it had {} {}, and this run has {}", name, dump(value), dump(ours));
  }
  const auto builds = [](const Json& header) {
    std::string text;
    for (const auto& kernel : header.at("kernels")) {
      text += fmt::format("{}{} (build {})", text.empty() ? "" : ", ", as_text(kernel.at("name")),
                          kernel.value("hash", ""));
    }
    return text;
  };
  if (builds(before) == builds(now)) return "";
  return fmt::format("it is of {}, and this run is of {}", builds(before), builds(now));
}

}  // namespace kvgate::harness
