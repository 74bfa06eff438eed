#include "harness/runner/compile_order.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "harness/cases/operator.hpp"
#include "harness/checks/check.hpp"
#include "harness/checks/derive.hpp"
#include "harness/core/hash.hpp"
#include "harness/launch/compile_key.hpp"
#include "harness/suites/ranges.hpp"

namespace kvgate::harness {
namespace {

constexpr std::size_t cases_a_key = 12;

using JobsByKey = std::map<CompileKey, std::vector<Job>>;

bool is_only_of_ranges(const JobsByKey::value_type& key) {
  return std::ranges::all_of(key.second, [](const Job& job) {
    return job.entry.name.starts_with(range_prefix) &&
           job.entry.c.has(job.entry.name.substr(range_prefix.size()));
  });
}

// Such a key serves a case or two. Each axis takes its turn, from its largest value down.
std::set<CompileKey> choose_range_keys(const JobsByKey& by_key, Index count) {
  std::map<std::string, std::multimap<Index, CompileKey, std::greater<>>> by_axis;
  for (const auto& candidate : by_key) {
    if (!is_only_of_ranges(candidate)) continue;
    const auto& entry = candidate.second.front().entry;
    const auto axis = entry.name.substr(range_prefix.size());
    by_axis[axis].emplace(parse_integer(entry.c.text(axis)).value_or(0), candidate.first);
  }
  std::multimap<Index, CompileKey> by_turn;
  for (const auto& [axis, keys] : by_axis) {
    for (Index turn = 0; const auto& key : keys) by_turn.emplace(turn++, key.second);
  }
  std::set<CompileKey> chosen;
  for (const auto& key : by_turn) {
    if (std::ssize(chosen) < count) chosen.insert(key.second);
  }
  return chosen;
}

// A quarter for ranges. Of the others, every value of every axis before any is repeated; then the
// keys that have the most cases.
std::set<CompileKey> choose_keys(const JobsByKey& by_key, Index count) {
  const Index others = std::ssize(by_key) - std::ranges::count_if(by_key, is_only_of_ranges);
  auto chosen = choose_range_keys(by_key, std::max(count / 4, count - others));
  std::set<std::string> covered;
  const auto merit = [&](const JobsByKey::value_type& candidate) {
    const auto& [key, jobs] = candidate;
    const auto is_new = [&](const std::string& value) { return !covered.contains(value); };
    return std::tuple(!chosen.contains(key), !is_only_of_ranges(candidate),
                      std::ranges::count_if(key, is_new), jobs.size());
  };
  while (std::ssize(chosen) < std::min<Index>(count, std::ssize(by_key))) {
    const auto& key = std::ranges::max_element(by_key, {}, merit)->first;
    chosen.insert(key);
    covered.insert(key.begin(), key.end());
  }
  return chosen;
}

CompileKey key_of(const Job& job) {
  const auto& kernels = job.subject->kernels;
  const auto kernel = std::ranges::find(kernels, job.entry.c.op().name(), &KernelInfo::op);
  return kernel == kernels.end() ? CompileKey() : compile_key(kernel->declaration, job.entry.c);
}

// The cases that were left out have lengths, layouts and data that those of the chosen keys lack.
void move_to_chosen(JobsByKey& by_key, const std::set<CompileKey>& chosen, const Admits& admits) {
  const std::vector<CompileKey> keys(chosen.begin(), chosen.end());
  std::set<std::string> ids;
  std::set<std::string> features;
  std::multimap<std::uint64_t, Job> left_out;
  for (const auto& [key, jobs] : by_key) {
    for (const Job& job : jobs) {
      ids.insert(job.entry.c.id());
      if (chosen.contains(key)) features.merge(features_of(job.entry.c));
      const auto& name = job.entry.name;
      if (!chosen.contains(key) && name != named_by_id && !name.starts_with(range_prefix))
        left_out.emplace(hash_text(job.entry.c.id()), job);
    }
  }
  std::vector<Job> moved;
  for (auto [hash, job] : left_out) {
    const auto c = job.entry.c.changed(parse_pairs(join(keys[hash % keys.size()], ",")));
    if (!c || !is_affordable(*c, job.entry.c) || !ids.insert(c->id()).second) continue;
    job.entry = {*c, job.entry.name, checks_for(*c, job.entry.checks)};
    if (!job.entry.checks.empty()) moved.push_back(std::move(job));
  }
  for (const Job& job : admits(moved)) {
    const auto own = features_of(job.entry.c);
    auto& of_key = by_key[key_of(job)];
    // A feature that the chosen cases lack gets all of its cases, since some may be declined late.
    if (of_key.size() < cases_a_key || !std::ranges::includes(features, own)) of_key.push_back(job);
  }
}

}  // namespace

bool compiles_just_in_time(const KernelUnderTest& subject) {
  return std::ranges::any_of(subject.kernels, [](const KernelInfo& kernel) {
    return !kernel.declaration.compiles_on().empty();
  });
}

std::vector<Job> order_by_compile_key(const std::vector<Job>& jobs, std::optional<Index> max_keys,
                                      const Admits& admits) {
  std::vector<Job> ordered;
  std::map<std::string, JobsByKey> by_operator;
  for (const Job& job : jobs) {
    const auto key = job.declined.empty() ? key_of(job) : CompileKey();
    (key.empty() ? ordered : by_operator[job.entry.c.op().name()][key]).push_back(job);
  }
  for (auto& [op, by_key] : by_operator) {
    const auto chosen = max_keys ? choose_keys(by_key, *max_keys) : std::set<CompileKey>();
    if (max_keys) move_to_chosen(by_key, chosen, admits);
    for (auto& [key, of_key] : by_key) {
      bool compiled = false;
      for (auto& job : of_key) {
        if (max_keys && !chosen.contains(key) && !job.required) {
          job.declined = fmt::format("its compile key is beyond --max-compiles {}", *max_keys);
        }
        job.compiles = job.declined.empty() && !std::exchange(compiled, true);
        ordered.push_back(job);
      }
    }
  }
  std::ranges::stable_partition(ordered, &Job::compiles);
  return ordered;
}

}  // namespace kvgate::harness
