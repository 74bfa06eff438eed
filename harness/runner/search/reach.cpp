#include "harness/runner/search/reach.hpp"

#include <algorithm>
#include <array>
#include <cstdio>

#include "harness/cases/operator.hpp"
#include "harness/devices/cuda_facts.hpp"

namespace kvgate::harness {
namespace {

constexpr std::size_t most_samples = 8;

std::set<std::string> entry_functions(const Path& library) {
  const auto program = toolkit_program("cuobjdump");
  if (!program) return {};
  const auto command =
      fmt::format("{} --dump-elf-symbols {} 2>/dev/null", shell_quote(program->string()),
                  shell_quote(absolute(library).string()));
  // NOLINTNEXTLINE(bugprone-command-processor): both paths are quoted.
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> pipe(popen(command.c_str(), "r"), pclose);
  std::string listing;
  std::array<char, 4096> block{};
  while (pipe && std::fgets(block.data(), block.size(), pipe.get()) != nullptr)
    listing += block.data();
  std::set<std::string> names;
  for (const auto& line : split(listing, '\n')) {
    if (line.find("STO_ENTRY") != std::string::npos) names.insert(split(line, ' ').back());
  }
  return names;
}

}  // namespace

void Reach::note(const std::vector<Record>& records) {
  const auto ran = [](const Record& record) {
    return record.verdict != Verdict::unsupported && record.verdict != Verdict::not_run;
  };
  if (std::ranges::none_of(records, ran)) return;
  const Case c = Case::parse(records.front().case_id);
  const auto features = features_of(c);
  for (auto first = features.begin(); first != features.end(); ++first) {
    for (auto second = std::next(first); second != features.end(); ++second)
      pairs_[c.op().name()].emplace(*first, *second);
  }
  if (auto& samples = samples_[c.op().name()]; samples.size() < most_samples) samples.push_back(c);
  for (const auto& record : records) {
    if (!record.facts.contains("launched")) continue;
    for (const auto& name : split(std::get<std::string>(record.facts.at("launched")), ' '))
      ++launched_[name];
  }
}

std::map<Reach::FeaturePair, std::string> Reach::pairs_missed(const std::string& op) {
  const auto& features = Operators::find(op).description().features;
  std::vector<Case> starts = samples_[op];
  starts.insert(starts.begin(), Case(Operators::find(op)));
  std::vector<FeaturePair> pairs;
  std::vector<Case> cases;
  for (const Feature& first : features) {
    for (const Feature& second : features) {
      const FeaturePair pair{first.name, second.name};
      if (first.name >= second.name || pairs_[op].contains(pair)) continue;
      Pairs both = first.example;
      both.insert(both.end(), second.example.begin(), second.example.end());
      for (const Case& start : starts) {
        const auto c = start.changed(both);
        if (c && std::ranges::includes(features_of(*c), std::array{pair.first, pair.second}))
          pairs.push_back(pair), cases.push_back(*c);
      }
    }
  }
  std::map<FeaturePair, std::string> missed;
  const auto reasons = subject_.query_worker->why_unsupported(cases);
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (reasons.at(i).empty()) missed.emplace(pairs[i], cases[i].id());
  }
  return missed;
}

std::optional<std::set<std::string>> Reach::never_launched() const {
  auto names = launched_.empty() ? std::set<std::string>() : entry_functions(subject_.spec.file);
  if (names.empty()) return std::nullopt;
  std::erase_if(names, [&](const std::string& name) { return launched_.contains(name); });
  return names;
}

}  // namespace kvgate::harness
