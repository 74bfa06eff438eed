#include "harness/checks/leaks.hpp"

#include <algorithm>
#include "harness/core/scope_exit.hpp"

namespace kvgate::harness {
namespace {

using Promises = std::vector<CachePromise>;

std::string declaration_of(const Promises& promises) {
  std::vector<std::string> pairs;
  for (const auto& promise : promises) pairs.push_back(promise.key + "=finite");
  return join(pairs, ",");
}

bool passes_with(const Promises& promises, const Check& check, const Trial& given) try {
  Kernel& kernel = given.kernel();
  const ScopeExit restore([&] { kernel.assume(""); });
  kernel.assume(declaration_of(promises));
  Trial trial(kernel, given.c(), [&](const Case& c) -> Kernel& { return given.kernel_for(c); });
  try {
    check.run(trial);
  } catch (const NotSupported&) {
    // The check got past the first run, at which it had failed.
    return !trial.baseline_judgement().finding;
  }
  return true;
} catch (const Failure&) {
  return false;
} catch (const NotSupported&) {
  return false;
}

// Each promise that the kernel could still ask for, and then all of them.
std::vector<Promises> candidates(const Trial& trial) {
  const auto& keys = trial.c().op().description().keys;
  std::vector<Promises> sets;
  Promises all;
  for (const auto& promise : cache_promises()) {
    if (std::ranges::count(keys, promise.key) == 0) continue;
    if (trial.kernel().info().declaration.text(promise.key) == "finite") continue;
    sets.push_back({promise});
    all.push_back(promise);
  }
  if (all.size() > 1) sets.push_back(all);
  return sets;
}

}  // namespace

void name_leak(Finding& finding, const Check& check, const Trial& trial) {
  const auto symptom = finding.details.find("got");
  const bool is_nan =
      symptom != finding.details.end() && std::holds_alternative<std::string>(symptom->second);
  if (!is_nan || finding.kind == "unwritten_output") return;
  for (const auto& promises : candidates(trial)) {
    if (!passes_with(promises, check, trial)) continue;
    // A race may pass by chance.
    if (passes_with({}, check, trial)) return;
    std::vector<std::string> regions;
    std::vector<std::string> engines;
    for (const auto& promise : promises) {
      regions.push_back(promise.region);
      engines.push_back(promise.engines);
    }
    finding.cause = "unused memory leaks from " + join(regions, ", and from ");
    finding.message = finding.cause + ": " + finding.message;
    finding.details["needs"] = declaration_of(promises);
    finding.details["advice"] = fmt::format(
        "It is right if that memory is finite. If your engine keeps it so, declare {}. {}.",
        declaration_of(promises), join(engines, ". "));
    return;
  }
}

}  // namespace kvgate::harness
