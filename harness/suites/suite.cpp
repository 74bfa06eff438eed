#include "harness/suites/suite.hpp"

#include <algorithm>
#include <unordered_map>

#include "harness/core/files.hpp"
#include "harness/suites/fit.hpp"
#include "harness/suites/inputs/dumps/replay.hpp"
#include "harness/suites/inputs/flashinfer_bench.hpp"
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

Suite expand(SuiteFile file, const SuiteContext& context) {
  const auto is_foreign = [&](const Group& group) {
    return !context.features.contains(group.base.op().name());
  };
  // A suite that has nothing for the kernel stays whole, so that the run can say so.
  if (context.only_listed && !std::ranges::all_of(file.groups, is_foreign))
    std::erase_if(file.groups, is_foreign);
  auto& entries = file.suite.entries;
  std::unordered_map<std::string, std::size_t> places;
  const auto add = [&](SuiteEntry entry) {
    const auto [place, fresh] = places.emplace(entry.c.id(), entries.size());
    if (fresh) return entries.push_back(std::move(entry));
    merge_checks(entries[place->second].checks, entry.checks);
  };
  std::vector<std::vector<Case>> cases;
  for (const auto& group : file.groups) {
    for (const auto& c : cases.emplace_back(group.expand(context)))
      add({c, group.name, group.checks});
  }
  for (auto& entry : fitted_entries(file, cases, context)) add(std::move(entry));
  for (const auto& ranges : file.ranges) {
    if (ranges.moving) file.suite.draw = context.draw;
    for (auto& entry : range_entries(ranges, entries, context)) add(std::move(entry));
  }
  if (entries.empty() && !context.workload.empty()) {
    throw BadInput("the suite {} has no case that fits this model or trace", file.suite.name);
  }
  return std::move(file.suite);
}

// A definition has shapes but no lengths, as a model has.
Suite expand_definition(const Path& path, const Field& definition, const SuiteContext& context) {
  if (!context.workload.layers.empty()) definition.fail("a definition does not go with --model");
  Workload workload = context.workload;
  workload.layers = definition_layers(definition);
  auto file = read_suite_file(workload.usual_suite(), workload);
  file.suite.name = path.stem();
  return expand(std::move(file), context);
}

Suite dump_suite(const Path& path) {
  const Case c = replay_case(path);
  return {path.stem(), "dumped tensors", 1, c.text("hash"), {{c, path.stem()}}};
}

}  // namespace

std::vector<bool> SuiteContext::supported(const std::vector<Case>& cases) const {
  if (!why_unsupported) return std::vector<bool>(cases.size(), true);
  std::vector<bool> answers;
  for (const auto& why : why_unsupported(cases)) answers.push_back(why.empty());
  return answers;
}

std::vector<std::string> suite_names() { return stems_in(share_folder() / "suites", ".json"); }

Suite load_suite(const std::string& name_or_path, const SuiteContext& context) {
  const bool workloads = name_or_path.ends_with(".jsonl");
  if (workloads || name_or_path.ends_with(".safetensors")) {
    if (!context.workload.empty())
      throw BadInput("{} does not go with --model or --trace", name_or_path);
    return workloads ? read_workloads(name_or_path) : dump_suite(name_or_path);
  }
  if (name_or_path.ends_with(".json")) {
    const auto document = Field::read(name_or_path);
    if (is_definition(document)) return expand_definition(name_or_path, document, context);
    if (document.find("architectures") || document.find("model_type")) {
      document.fail("this is a model's config; it goes after --model");
    }
  }
  std::vector<std::string> operators;
  operators.reserve(context.features.size());
  for (const auto& listed : context.features) operators.push_back(listed.first);
  return expand(read_suite_file(name_or_path, context.workload, operators), context);
}

}  // namespace kvgate::harness
