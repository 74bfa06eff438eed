#include "harness/runner/trace.hpp"

#include <algorithm>

#include "harness/devices/memory/findings.hpp"
#include "harness/launch/host_services.hpp"
#include "harness/runner/attempt.hpp"

namespace kvgate::harness {
namespace {

struct Rerun {
  bool faulted;
  std::optional<Finding> finding;
};

Rerun rerun(const TraceRequest& request, const std::optional<Trap>& only) {
  // Memory that a kernel keeps is guarded only when it is allocated.
  if (only && only->buffer == HostServices::kernel_memory) request.worker.stop();
  Record record;
  const bool lost = attempt(record, [&] {
    return request.worker.check(request.c, request.check, {GuardMode::canary, only});
  });
  if (lost) request.on_fault();
  return {lost, record.finding};
}

// The least room, of the powers of two, in which the access does not fault. Coming from above, only
// the last try faults.
Index distance_of(const TraceRequest& request, Trap trap) {
  for (trap.slack = canary_room / 4; trap.slack >= 4; trap.slack /= trap.slack > 256 ? 4 : 2) {
    if (rerun(request, trap).faulted) return trap.slack * (trap.slack >= 256 ? 4 : 2);
  }
  return 4;
}

}  // namespace

Trace trace_fault(const TraceRequest& request) {
  const auto unguarded = rerun(request, std::nullopt);
  if (unguarded.faulted) return {.faults_unguarded = true};
  for (const char* kind : {"out_of_bounds_write", "input_modified", "wrong_device"}) {
    if (unguarded.finding && unguarded.finding->kind == kind) return {unguarded.finding};
  }

  auto traps = request.worker.traps();
  const auto is_likely = [&](const Trap& trap) {
    return request.likely && trap.buffer == request.likely->buffer &&
           trap.kind == request.likely->kind;
  };
  std::ranges::stable_partition(traps, is_likely);
  for (const auto& trap : traps) {
    if (!rerun(request, trap).faulted) continue;
    if (trap.kind != Trap::Kind::end && trap.kind != Trap::Kind::start) {
      return {forbidden_access(trap), trap};
    }
    // A write would have changed a canary. The distance is found once for each cause.
    const Edge edge = trap.kind == Trap::Kind::end ? Edge::end : Edge::start;
    const Index distance = is_likely(trap) ? 0 : distance_of(request, trap);
    return {out_of_bounds({trap.buffer, trap.bytes, Access::read, edge, distance}), trap};
  }
  return {};
}

}  // namespace kvgate::harness
