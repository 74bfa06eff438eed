// What both sides of a worker's socket must agree on.
//
// Each line is a JSON object. kvgate sends {"ask": NAME, ...}, and the worker answers {"value":
// ...} or {"error": KIND, ...}. It adds the "sources" that it has newly
// loaded. After the errors "fault", "hardware_fault" and "hang" the worker is gone.
#pragma once

#include "harness/core/json.hpp"
#include "harness/devices/memory/guarding.hpp"
#include "harness/launch/timing/timing.hpp"

namespace kvgate::harness {

NLOHMANN_JSON_SERIALIZE_ENUM(GuardMode, {{GuardMode::pages, "pages"},
                                         {GuardMode::canary, "canary"},
                                         {GuardMode::none, "none"}})

inline void to_json(Json& json, const Needs& needs) {
  json = {needs.declaration, needs.lse, needs.device_bytes};
}

inline void from_json(const Json& json, Needs& needs) {
  needs = {json.at(0), json.at(1), json.at(2)};
}

inline void to_json(Json& json, const Supply& supply) {
  json = Json::array({supply.handle, supply.free_bytes});
}

inline void from_json(const Json& json, Supply& supply) { supply = {json.at(0), json.at(1)}; }

inline void to_json(Json& json, const Trap& trap) {
  json = {trap.buffer, trap.kind, trap.slack, trap.bytes, trap.device, trap.launching_device};
}

inline void from_json(const Json& json, Trap& trap) {
  trap = {json.at(0), json.at(1), json.at(2), json.at(3), json.at(4), json.at(5)};
}

inline void to_json(Json& json, const Guarding& guarding) {
  json = {{"mode", guarding.mode}};
  if (guarding.only) json["only"] = *guarding.only;
}

inline void from_json(const Json& json, Guarding& guarding) {
  guarding = {json.at("mode")};
  if (json.contains("only")) guarding.only = json["only"].get<Trap>();
}

}  // namespace kvgate::harness
