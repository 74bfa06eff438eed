#include "harness/runner/bench_supply.hpp"

#include <functional>

#include "harness/core/error.hpp"

namespace kvgate::harness {
namespace {

// A worker that meets the same trouble reports it, with its kernel's name.
Supply or_none(const std::function<Supply()>& ask) {
  try {
    return ask();
  } catch (const WorkerLost&) {
    return {};
  } catch (const CannotRun&) {
    return {};
  } catch (const BadInput&) {
    return {};
  }
}

}  // namespace

Supply BenchSupply::inputs(const Case& c, const Needs& needs) {
  return or_none([&] { return server_.supply(c, needs); });
}

Supply BenchSupply::test(const Case& c, const Needs& needs) {
  return or_none([&] { return server_.set_test(c, needs); });
}

Notes BenchSupply::verify(Worker& worker, const Case& c, const Needs& needs) {
  if (!worker.take_test(test(c, needs))) return worker.verify();
  try {
    return server_.judge();
  } catch (const WorkerLost& lost) {
    throw CannotRun("the process that judges answers was lost: {}", lost.finding.message);
  } catch (const Failure&) {
    // Only the worker has seen the earlier answers, and can name a trick.
    try {
      worker.verify();
    } catch (const Failure& named) {
      if (named.finding.details.contains("symptom")) throw;
    }
    throw;
  }
}

void BenchSupply::clear() {
  or_none([&] { return server_.unload(), Supply(); });
}

}  // namespace kvgate::harness
