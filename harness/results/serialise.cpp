#include "harness/results/serialise.hpp"

#include <cmath>
#include <limits>

#include "harness/core/error.hpp"
#include "harness/core/json.hpp"
#include "harness/devices/device.hpp"

namespace kvgate::harness {
namespace {

// To the nanosecond, or the microsecond: more digits would only be noise in the file.
double rounded(double value, double steps = 1e3) { return std::round(value * steps) / steps; }

void put_unless_empty(Json& json, const char* key, const std::string& text) {
  if (!text.empty()) json[key] = text;
}

}  // namespace

Json as_json(const Facts& facts) {
  auto json = Json::object();
  for (const auto& [key, fact] : facts) {
    auto& slot = json[key];
    std::visit([&](const auto& value) { slot = value; }, fact);
    // JSON has no NaN or infinity.
    const auto* real = std::get_if<double>(&fact);
    if (real != nullptr && !std::isfinite(*real)) slot = fmt::format("{}", *real);
  }
  return json;
}

Facts read_facts(const Json& json) {
  Facts facts;
  for (const auto& [key, value] : json.items()) {
    if (value.is_number_integer()) {
      facts[key] = value.get<Index>();
    } else if (value.is_number()) {
      facts[key] = value.get<double>();
    } else {
      facts[key] = as_text(value);
    }
  }
  return facts;
}

Json as_json(const Finding& finding) {
  return {{"kind", finding.kind},
          {"cause", finding.cause},
          {"message", finding.message},
          {"details", as_json(finding.details)}};
}

Finding read_finding(const Json& json) {
  return {json.at("kind"), json.value("cause", ""), json.at("message"),
          read_facts(json.value("details", Json::object()))};
}

Json as_json(const Timing& timing) {
  auto samples = timing.samples;
  for (auto& worker : samples) {
    for (auto& sample : worker) sample = rounded(sample);
  }
  Json json{{"median_us", rounded(timing.median_us())},
            {"samples", samples},
            {"timer", timing.timer},
            {"launch", timing.launch},
            {"plan_us", rounded(timing.plan_us)},
            {"bytes", timing.bytes},
            {"flops", timing.flops},
            {"read_us", rounded(timing.floor.read_us)},
            {"floor_us", rounded(timing.floor.us())}};
  if (timing.floor.math_us > 0) json["math_us"] = rounded(timing.floor.math_us);
  return json;
}

Timing read_timing(const Json& json) {
  return {.samples = json.at("samples"),
          .timer = json.at("timer"),
          .launch = json.value("launch", ""),
          .plan_us = json.value("plan_us", 0.0),
          .bytes = json.at("bytes"),
          .flops = json.at("flops"),
          .floor = {json.value("read_us", 0.0), json.value("math_us", 0.0)}};
}

Json as_json(const KernelInfo& info) {
  return {{"name", info.name},
          {"operator", info.op},
          {"device", device_type_name(info.device_type)},
          {"version", info.version},
          {"features", info.features},
          {"declaration", info.declaration.values()}};
}

KernelInfo read_kernel_info(const Json& json) {
  std::string declaration;
  for (const auto& [key, value] : json.at("declaration").items()) {
    declaration += fmt::format("{}{}={}", declaration.empty() ? "" : ",", key, as_text(value));
  }
  const bool plugged = json.at("device") == device_type_name(KVGATE_PLUGIN);
  const auto type = plugged ? KVGATE_PLUGIN : DeviceName::parse(json.at("device")).type;
  return {json.at("name"),    json.at("operator"), type,
          json.at("version"), json.at("features"), Declaration().with(declaration)};
}

Json as_json(const Record& record) {
  Json json{{"case", record.case_id},
            {"kernel", record.kernel},
            {"check", record.check},
            {"device", record.device},
            {"operator", record.op()}};
  put_unless_empty(json, "name", record.name);
  json["verdict"] = name_of(record.verdict);
  put_unless_empty(json, "reason", record.reason);
  if (const auto share = record.bound_share) {
    json["bound_share"] = std::isfinite(*share) ? *share : std::numeric_limits<float>::max();
  }
  if (record.bound_share || record.finding) put_unless_empty(json, "bound", record.bound);
  if (!record.declaration.empty()) json["declaration"] = record.declaration;
  json["seconds"] = rounded(record.seconds, 1e6);
  if (!record.facts.empty()) json["facts"] = as_json(record.facts);
  if (record.finding) {
    auto& finding = json["finding"] = as_json(*record.finding);
    put_unless_empty(finding, "repeats", record.repeats);
    put_unless_empty(finding, "again", record.again);
  }
  if (record.timing) json["timing"] = as_json(*record.timing);
  return json;
}

Record read_record(const Json& json) {
  Record record{json.at("case"), json.at("kernel"), json.at("check"), json.at("device"),
                json.value("name", "")};
  const auto* const verdict =
      std::ranges::find(verdict_names, json.at("verdict").get<std::string>());
  record.verdict = verdict == verdict_names.end()
                       ? Verdict::not_run
                       : static_cast<Verdict>(verdict - verdict_names.begin());
  record.reason = json.value("reason", "");
  if (json.contains("bound_share")) record.bound_share = json["bound_share"].get<double>();
  record.bound = json.value("bound", "");
  record.declaration = json.value("declaration", record.declaration);
  record.seconds = json.value("seconds", 0.0);
  if (json.contains("facts")) record.facts = read_facts(json["facts"]);
  if (json.contains("finding")) {
    record.finding = read_finding(json["finding"]);
    record.repeats = json["finding"].value("repeats", "");
    record.again = json["finding"].value("again", "");
  }
  if (json.contains("timing")) record.timing = read_timing(json["timing"]);
  return record;
}

}  // namespace kvgate::harness
