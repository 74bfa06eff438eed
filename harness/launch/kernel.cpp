#include "harness/launch/kernel.hpp"

#include "harness/core/machine.hpp"
#include "harness/launch/call.hpp"
#include "harness/launch/cuts.hpp"
#include "harness/launch/watchdog.hpp"

namespace kvgate::harness {
namespace {

// Asking how much memory is free takes longer than a small case.
constexpr Index surely_fits = Index{1} << 28;

std::string last_line(const std::string& text) {
  const auto lines = split(text.substr(0, text.find_last_not_of('\n') + 1), '\n');
  return lines.empty() ? text : lines.back();
}

void require_room(const char* where, Index needed, Index free) {
  if (needed <= free) return;
  throw CannotRun("the case needs {} of {} memory, and {} is free", human_bytes(needed), where,
                  human_bytes(free));
}

}  // namespace

Index memory_needed(const Problem& problem) {
  Index bytes = 2 * problem.live_bytes();
  for (const auto& buffer : problem.buffers) {
    if (buffer.role == Role::output) bytes += 8 * buffer.live_bytes();
  }
  return bytes;
}

Kernel::Kernel(DeviceContext& context, const kvgate_kernel& native, KernelInfo info,
               const std::string& options)
    : context_(context), native_(native), info_(std::move(info)) {
  if (native.setup == nullptr) {
    if (!options.empty()) throw BadInput("the kernel {} takes no options", info_.name);
    return;
  }
  const OnClock compiling(Clock::compile);
  kvgate_reply reply{sizeof(kvgate_reply)};
  const auto status =
      native.setup(&native, options.c_str(), context.services.table(), &state_, &reply);
  if (status == KVGATE_REFUSED) {
    throw BadInput("the kernel {} refused its options: {}", info_.name,
                   reply.message != nullptr ? reply.message : options);
  }
  raise(status, reply);
}

Kernel::~Kernel() {
  if (native_.teardown != nullptr) native_.teardown(state_);
}

void Kernel::require(const std::string& ability) const {
  if (!has(ability)) throw NotSupported("{} '{}'", unlisted_feature, ability);
}

Prepared Kernel::lay_out(const Case& c) {
  for (const auto& [axis, values] : info_.declaration.only()) {
    if (!c.has(axis)) throw BadInput("only.{}: {} has no such axis", axis, c.op().name());
    if (std::ranges::count(values, c.text(axis)) == 0)
      throw NotSupported("it takes only {}={}", axis, join(values, ", "));
  }
  key_ = compile_key(info_.declaration, c);
  const Conventions usual{info_.declaration.with(assumed_), has(lse_ability)};
  auto prepared = accept(lay_out_with_cuts(c, usual), usual);
  if (prepared.conventions.declaration == usual.declaration) return prepared;
  return accept(lay_out_with_cuts(c, prepared.conventions), prepared.conventions);
}

Prepared Kernel::prepare(const Case& c) {
  auto prepared = lay_out(c);
  auto& problem = prepared.problem;
  if (const Index bytes = problem.live_bytes() + prepared.workspace_bytes; bytes > surely_fits) {
    require_room("host", memory_needed(problem), available_memory());
    require_room("device", bytes, context_.device.free_bytes());
  }
  problem.allocate();
  c.op().fill(c, problem);
  fill_cuts(problem, prepared.conventions.declaration);
  return prepared;
}

Prepared Kernel::accept(Problem problem, const Conventions& conventions) {
  for (const auto& feature : problem.features) require(feature);
  Prepared prepared{std::move(problem), conventions};
  Call call(prepared.problem, context_.device.type(), context_.services.table());
  const auto reply = invoke(native_.query, call.native());
  prepared.workspace_bytes = static_cast<Index>(reply.workspace_bytes);
  if (reply.declaration == nullptr) return prepared;
  try {
    prepared.conventions.declaration = info_.declaration.with(reply.declaration).with(assumed_);
  } catch (const BadInput& error) {
    throw BadInput("the declaration from the query of {}: {}", info_.name, error.what());
  }
  return prepared;
}

void Kernel::note_use(const Declaration& declaration) {
  changes_.merge(declaration.changes_from(info_.declaration));
}

void Kernel::run(const kvgate_call& call) {
  invoke(native_.run, call);
  compiled_.insert(key_);
}

Index Kernel::workspace_bytes(const Problem& problem, const std::vector<int>& buffer_devices) {
  Call call(problem, context_.device.type(), context_.services.table());
  for (std::size_t index = 0; index < problem.tensors.size(); ++index) {
    place(call.tensors()[index], buffer_devices[problem.tensors[index].buffer]);
  }
  return static_cast<Index>(invoke(native_.query, call.native()).workspace_bytes);
}

kvgate_reply Kernel::invoke(Function function, const kvgate_call& call) {
  kvgate_reply reply{sizeof(kvgate_reply)};
  const OnClock running(compiled_.contains(key_) ? Clock::kernel : Clock::compile);
  if (function != nullptr) raise(function(state_, &call, &reply), reply);
  return reply;
}

void Kernel::raise(std::int32_t status, const kvgate_reply& reply) {
  context_.services.rethrow();
  if (status == KVGATE_OK) return;
  const bool explained = reply.message != nullptr && *reply.message != '\0';
  const std::string message = explained ? reply.message : "it gave no reason";
  if (status == KVGATE_UNSUPPORTED) throw NotSupported("{}", message);
  if (status == KVGATE_CANNOT_RUN) throw CannotRun("{}", message);
  if (status == KVGATE_REFUSED) {
    const std::string argument = reply.argument != nullptr ? reply.argument : "";
    throw Failure({"refused", argument, "the kernel refused a valid call: " + message,
                   Facts{{"argument", argument}}});
  }
  // The last line of a traceback says what happened.
  Finding finding{"error", "", "the kernel failed: " + last_line(message)};
  if (message.find('\n') != std::string::npos) finding.details["traceback"] = message;
  throw Failure(finding);
}

}  // namespace kvgate::harness
