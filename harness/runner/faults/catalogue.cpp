#include "harness/runner/faults/catalogue.hpp"

#include <algorithm>

#include "harness/core/field.hpp"

namespace kvgate::harness {
namespace {

std::vector<std::string> texts_of(const Field& field) {
  std::vector<std::string> texts;
  for (const auto& item : field.list()) texts.push_back(item.text());
  return texts;
}

}  // namespace

bool PlantedFault::is_slowdown() const {
  return std::ranges::all_of(kinds, [](const std::string& kind) {
    return kind.starts_with("slow") || kind == "recompiles";
  });
}

std::vector<PlantedFault> read_planted_faults() {
  const auto folder = share_folder() / "faults";
  const auto expected = Field::read(folder / "expected.json");
  std::vector<PlantedFault> faults;
  for (const auto& entry : Field::read(folder / "catalogue.json").at("faults").list()) {
    const auto id = entry.at("id").text();
    faults.push_back({id, entry.at("kernel").text(), entry.at("operator").text(),
                      texts_of(expected.at("kinds").at(id))});
    for (const auto& device : expected.at("unseen").keys()) {
      const auto why = expected.at("unseen").at(device).find(id);
      if (why) faults.back().unseen[device] = why->text();
    }
  }
  return faults;
}

}  // namespace kvgate::harness
