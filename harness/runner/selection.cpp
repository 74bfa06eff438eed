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

}  // namespace

Case reseeded(const Case& c, Index seed) {
  const auto sum = static_cast<std::uint64_t>(c.integer("seed")) + seed;
  return c.with("seed", static_cast<Index>(sum & std::numeric_limits<Index>::max()));
}

Shard parse_shard(const std::string& text) {
  const auto parts = split(text, '/');
  if (parts.size() == 2) {
    const Shard shard{parse_integer(parts[0]).value_or(0), parse_integer(parts[1]).value_or(0)};
    if (shard.index >= 1 && shard.index <= shard.count) return shard;
  }
  throw BadInput("--shard: expected I/N with I from 1 to N, such as 1/4; got '{}'", text);
}

bool matches_any(const std::vector<std::string>& patterns, const SuiteEntry& entry) {
  const auto id = entry.c.id();
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return matches_glob(pattern, id) || matches_glob(pattern, entry.c.op().name()) ||
           (!entry.name.empty() && matches_glob(pattern, entry.name));
  });
}

Index shard_of(const SuiteEntry& entry, Index count) {
  return static_cast<Index>(hash_text(entry.c.id()) % count) + 1;
}

void require_matches(const Selection& selection, const std::vector<SuiteEntry>& entries) {
  for (const auto& [flag, globs] :
       {std::pair{"--filter", selection.filters}, {"--require", selection.required}}) {
    for (const auto& glob : globs) {
      if (std::ranges::any_of(entries, [&](auto& entry) { return matches_any({glob}, entry); }))
        continue;
      throw BadInput(
          "{} {}: it matches no case's whole id, operator or row; to match a part of an id, put * "
          "around it",
          flag, shell_quote(glob));
    }
  }
}

Selected select(const Selection& selection, SuiteContext context) {
  context.workload = selection.workload;
  context.draw = selection.draw;
  Selected selected;
  std::unordered_set<std::string> seen;
  const auto add = [&](SuiteEntry entry, const std::string& target) {
    entry.c = reseeded(entry.c, selection.seed);
    if (!selection.filters.empty() && !matches_any(selection.filters, entry)) return;
    if (!target.empty()) selected.ids[target].insert(entry.c.id());
    if (!seen.insert(entry.c.id()).second) return;
    const auto wanted = selection.checks.empty() ? entry.checks : selection.checks;
    for (const auto& [check, why] : checks_not_for(entry.c, wanted))
      ++selected.inapplicable[{check, entry.c.op().name(), why}];
    entry.checks = checks_for(entry.c, wanted);
    selected.entries.push_back(std::move(entry));
  };
  const auto add_suite = [&](const Suite& suite, const std::string& target) {
    selected.covers_kernel = selected.covers_kernel || suite.covers_kernel;
    selected.suites.push_back({suite.name, suite.version, suite.hash, suite.draw});
    for (const auto& note : suite.notes) fmt::print(stderr, "kvgate: note: {}\n", note);
    for (auto entry : suite.entries) {
      if (entry.name == named_by_id) entry.name = suite.name;
      add(std::move(entry), target);
    }
  };
  for (const auto& target : selection.targets) {
    if (is_case_id(target)) {
      if (!context.workload.empty())
        throw BadInput("a case id does not go with --model or --trace");
      add(entry_of_id(target), target);
    } else {
      add_suite(load_suite(target, context), target);
    }
  }
  for (const auto& step : selection.steps) {
    for (const auto& kind : step.kinds) {
      for (const Case& c : kind.calls) add({c, "step"}, selection.targets.empty() ? c.id() : "");
    }
  }
  return selected;
}

}  // namespace kvgate::harness
