#include "harness/runner/selection.hpp"

#include <algorithm>
#include <filesystem>
#include <limits>
#include <unordered_set>

#include "harness/checks/check.hpp"
#include "harness/core/hash.hpp"
#include "harness/core/machine.hpp"
#include "harness/launch/kernel.hpp"

namespace kvgate::harness {
namespace {

bool is_case_id(const std::string& target) {
  std::error_code ignored;
  const bool named_as_file =
      target.ends_with(".json") || target.ends_with(".jsonl") || target.ends_with(".safetensors");
  if (named_as_file && target.find("/dump=") == std::string::npos) return false;
  if (std::filesystem::is_regular_file(target, ignored)) return false;
  return target.find_first_of("/=") != std::string::npos ||
         std::ranges::count(Operators::names(), target) > 0;
}

SuiteEntry entry_of_id(const std::string& id) {
  const auto c = Case::parse(id);
  const Index needed = memory_needed(c.op().lay_out(c, {}));
  if (needed > available_memory()) {
    throw BadInput("{} needs {} of memory, and {} is free", id, human_bytes(needed),
                   human_bytes(available_memory()));
  }
  return {c, named_by_id};
}

Case reseeded(const Case& c, Index seed) {
  const auto sum = static_cast<std::uint64_t>(c.integer("seed")) + seed;
  return c.with("seed", static_cast<Index>(sum & std::numeric_limits<Index>::max()));
}

}  // namespace

Shard parse_shard(const std::string& text) {
  const auto parts = split(text, '/');
  if (parts.size() == 2) {
    const Shard shard{parse_integer(parts[0]).value_or(0), parse_integer(parts[1]).value_or(0)};
    if (shard.index >= 1 && shard.index <= shard.count) return shard;
  }
  throw BadInput("--shard: expected I/N with I from 1 to N, such as 1/4; got '{}'", text);
}

bool matches_any(const std::vector<std::string>& patterns, const SuiteEntry& entry) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return matches_glob(pattern, entry.c.id()) || matches_glob(pattern, entry.c.op().name()) ||
           (!entry.name.empty() && matches_glob(pattern, entry.name));
  });
}

Selected select(const Selection& selection, SuiteContext context) {
  context.workload = selection.workload;
  Selected selected;
  std::unordered_set<std::string> seen;
  const auto add = [&](SuiteEntry entry) {
    entry.c = reseeded(entry.c, selection.seed);
    const auto id = entry.c.id();
    const auto shard = static_cast<Index>(hash_text(id) % selection.shard.count) + 1;
    const bool wanted = selection.filters.empty() || matches_any(selection.filters, entry);
    if (!wanted || shard != selection.shard.index || !seen.insert(id).second) return;
    entry.checks = checks_for(entry.c, selection.checks.empty() ? entry.checks : selection.checks);
    selected.entries.push_back(std::move(entry));
  };
  const auto add_suite = [&](const Suite& suite) {
    selected.suites.push_back({suite.name, suite.version, suite.hash});
    for (const auto& note : suite.notes) fmt::print(stderr, "kvgate: note: {}\n", note);
    for (auto entry : suite.entries) {
      if (entry.name == named_by_id) entry.name = suite.name;
      add(std::move(entry));
    }
  };
  for (const auto& target : selection.targets) {
    if (is_case_id(target)) {
      if (!context.workload.empty())
        throw BadInput("a case id does not go with --model or --trace");
      add(entry_of_id(target));
    } else {
      add_suite(load_suite(target, context));
    }
  }
  return selected;
}

}  // namespace kvgate::harness
