#include "harness/cli/describe.hpp"

#include "harness/core/json.hpp"

namespace kvgate::harness {
namespace {

template <class Enum, std::size_t count>
std::string_view name_in(const std::array<std::string_view, count>& names, Enum value) {
  return names.at(static_cast<std::size_t>(value));
}

}  // namespace

Json as_json(const Axis& axis) {
  Json json{{"name", axis.name},
            {"default", axis.fallback},
            {"help", axis.help},
            {"role", name_in(axis_role_names, axis.role)},
            {"words", axis.words}};
  if (const auto& range = axis.integers)
    json["integers"] = {
        {"least", range->least}, {"most", range->most}, {"multiple", range->multiple}};
  return json;
}

Json as_json(const Description& description) {
  Json json{{"name", description.name},
            {"bound", name_in(bound_names, description.bound)},
            {"keys", description.keys},
            {"features", Json::object()}};
  for (const auto& axis : description.axes) json["axes"].push_back(as_json(axis));
  for (const auto& tensor : description.tensors) {
    json["tensors"].push_back({{"name", tensor.name},
                               {"role", name_in(tensor_role_names, tensor.role)},
                               {"dims", tensor.dims},
                               {"when", tensor.when},
                               {"into", tensor.into}});
  }
  for (const auto& [name, example] : description.features) {
    if (json["features"].contains(name)) continue;
    for (const auto& [axis, value] : example) json["features"][name][axis] = value;
  }
  return json;
}

Json as_json(const CacheFormat& format) {
  constexpr std::array<std::string_view, 4> contents{"values", "rope", "scales", "padding"};
  constexpr std::array<std::string_view, 4> places{"row", "page_end", "own_tensor", "block"};
  Json json{{"name", format.name},
            {"feature", format.feature},
            {"stride_multiple", format.stride_multiple}};
  for (const auto kind : format.kinds) json["caches"].push_back(name_in(cache_kind_names, kind));
  for (const auto& plane : format.planes) {
    json["planes"].push_back({{"content", name_in(contents, plane.content)},
                              {"format", ref::name_of(plane.format)},
                              {"count", plane.count},
                              {"group", plane.group},
                              {"bits", ref::bits_of(plane.format)},
                              {"place", name_in(places, plane.place)}});
  }
  return json;
}

}  // namespace kvgate::harness
