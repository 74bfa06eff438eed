#include "harness/runner/compile_order.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "harness/cases/operator.hpp"
#include "harness/launch/compile_key.hpp"

namespace kvgate::harness {
namespace {

using JobsByKey = std::map<CompileKey, std::vector<Job>>;

// Every value of every axis before any is repeated; then the keys that have the most cases.
std::set<CompileKey> choose_keys(const JobsByKey& by_key, Index count) {
  std::set<CompileKey> chosen;
  std::set<std::string> covered;
  const auto merit = [&](const JobsByKey::value_type& candidate) {
    const auto& [key, jobs] = candidate;
    const auto is_new = [&](const std::string& value) { return !covered.contains(value); };
    return std::tuple(!chosen.contains(key), std::ranges::count_if(key, is_new), jobs.size());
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

}  // namespace

bool compiles_just_in_time(const KernelUnderTest& subject) {
  return std::ranges::any_of(subject.kernels, [](const KernelInfo& kernel) {
    return !kernel.declaration.compiles_on().empty();
  });
}

std::vector<Job> order_by_compile_key(const std::vector<Job>& jobs, std::optional<Index> max_keys) {
  std::vector<Job> ordered;
  std::map<std::string, JobsByKey> by_operator;
  for (const Job& job : jobs) {
    const auto key = job.declined.empty() ? key_of(job) : CompileKey();
    (key.empty() ? ordered : by_operator[job.entry.c.op().name()][key]).push_back(job);
  }
  for (auto& [op, by_key] : by_operator) {
    const auto chosen = max_keys ? choose_keys(by_key, *max_keys) : std::set<CompileKey>();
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
