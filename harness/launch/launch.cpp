#include "harness/launch/launch.hpp"

#include <algorithm>

#include "harness/core/scope_exit.hpp"
#include "harness/devices/memory/findings.hpp"
#include "harness/launch/call.hpp"
#include "harness/launch/outputs.hpp"
#include "harness/launch/watchdog.hpp"
#include "harness/tensors/gaps.hpp"

namespace kvgate::harness {

Launch::Launch(Kernel& kernel, const Prepared& prepared, LaunchOptions options)
    : kernel_(kernel),
      context_(kernel.context()),
      problem_(prepared.problem),
      declaration_(prepared.conventions.declaration),
      options_(std::move(options)),
      stream_(options_.partition ? options_.partition->stream
                                 : context_.device.stream(options_.device, options_.stream)),
      workspace_(options_.workspace) {
  kernel.note_use(declaration_);
  isolate_device(std::nullopt);
  std::vector<std::pair<AllocationRequest, const std::byte*>> wanted;
  std::vector<int> devices;
  for (std::size_t index = 0; index < problem_.buffers.size(); ++index) {
    wanted.emplace_back(request_for(index), problem_.buffers[index].host.get());
    devices.push_back(wanted.back().first.device);
  }
  Index workspace_bytes = prepared.workspace_bytes;
  if (options_.device != 0 || !options_.misplaced.empty()) {
    workspace_bytes = std::max(workspace_bytes, kernel.workspace_bytes(problem_, devices));
  }
  const bool own_workspace = !workspace_ || workspace_->request().bytes < workspace_bytes;
  if (own_workspace) {
    const bool arbitrary = declaration_.text("workspace") == "arbitrary";
    wanted.emplace_back(AllocationRequest{.name = "workspace",
                                          .bytes = workspace_bytes,
                                          .device = options_.device,
                                          .edge = options_.edge,
                                          .fill = arbitrary ? options_.poison : 0},
                        nullptr);
  }
  buffers_ = context_.arena.allocate_loaded(wanted);
  if (own_workspace) workspace_ = buffers_.back();
  buffers_.resize(problem_.buffers.size());
}

Launch::~Launch() {
  try {
    const OnClock running(Clock::kernel);
    context_.services.synchronize_all();
    isolate_device(std::nullopt);
    context_.device.set_current(0);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a lost device says so again.
  }
}

AllocationRequest Launch::request_for(std::size_t index) const {
  const auto& buffer = problem_.buffers[index];
  const auto misplaced = options_.misplaced.find(buffer.name);
  AllocationRequest request{
      .name = buffer.name,
      .bytes = buffer.bytes,
      .live = buffer.live,
      .device = misplaced != options_.misplaced.end() ? misplaced->second : options_.device,
      .alignment = 1,
      .edge = options_.edge,
      .read_only = buffer.role != Role::output && !options_.fed_by_stream,
      // A kernel that follows a stray page id of 0 goes on, so that its first mistake is the one
      // seen.
      .canary = buffer.role == Role::metadata ? 0 : nan_word};
  for (const auto& tensor : problem_.tensors) {
    if (tensor.buffer != index) continue;
    request.alignment = std::max(request.alignment, element_bytes(tensor.dtype));
    request.padding = std::max(request.padding, declaration_.padding(tensor.name));
  }
  if (buffer.role == Role::data || buffer.role == Role::output) {
    request.alignment = std::max(request.alignment, declaration_.integer("alignment"));
  }
  if (options_.least_aligned) request.slack = request.alignment;
  return request;
}

void Launch::load(const Problem& problem) {
  if (!std::ranges::equal(problem.buffers, problem_.buffers, [](const auto& a, const auto& b) {
        return a.bytes == b.bytes && a.live == b.live;
      })) {
    throw std::logic_error("a launch was loaded with a problem of another layout");
  }
  wait();
  isolate_device(std::nullopt);
  problem_ = problem;
  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    if (const auto& host = problem_.buffers[index].host) buffers_[index]->write(host.get());
  }
}

void Launch::plan() {
  isolate();
  if (declaration_.text("workspace") == "zeroed_each_call") {
    context_.device.fill(stream_, workspace_->data(), workspace_->request().bytes, 0);
  }
  call(Step::plan);
}

void Launch::run() {
  if (!capturing_) isolate();
  if (!capturing_ && !options_.fed_by_stream && context_.arena.guarding().mode != GuardMode::none) {
    context_.device.poison_on_chip(stream_, options_.poison);
  }
  call(Step::run);
  returned_ = context_.services.take_returned();
  for (const auto& [name, tensor] : returned_) {
    const auto memory = context_.arena.find(tensor.data);
    if (!memory || memory->request().device == options_.device) continue;
    throw Failure(forbidden_access({.buffer = name,
                                    .kind = Trap::Kind::other_device,
                                    .device = memory->request().device,
                                    .launching_device = options_.device}));
  }
}

Task Launch::capture() {
  kernel_.require("graph");
  isolate();
  capturing_ = true;
  const ScopeExit done([this] { capturing_ = false; });
  return [this, graph = context_.device.capture(stream_, [this] { run(); }), returned = returned_] {
    isolate();
    graph();
    returned_ = returned;
  };
}

void Launch::isolate() {
  if (options_.isolated) isolate_device(options_.device);
}

// It waits for the work that other launches have queued.
void Launch::isolate_device(std::optional<int> device) {
  const OnClock running(Clock::kernel);
  context_.arena.isolate(device);
}

void Launch::call(Step step) {
  Call call(problem_, context_.device.type(), context_.services.table());
  for (std::size_t index = 0; index < problem_.tensors.size(); ++index) {
    const auto& tensor = problem_.tensors[index];
    const auto& allocation = *buffers_[tensor.buffer];
    const bool metadata = problem_.buffer_of(tensor).role == Role::metadata;
    auto& native = call.tensors()[index];
    place(native, allocation.request().device);
    if (step == Step::run || metadata) native.data = allocation.data() + tensor.offset;
    if (step == Step::plan && metadata) {
      native.host_data = problem_.data(tensor);
      context_.services.name_host_data(native.host_data, tensor.name);
    }
    if (options_.describe) options_.describe(native);
  }
  call.native().stream = stream_;
  call.native().workspace = workspace_->data();
  call.native().workspace_bytes = workspace_->request().bytes;
  context_.device.set_current(options_.current.value_or(options_.device));
  if (step == Step::plan) return kernel_.plan(call.native());
  kernel_.run(call.native());
  if (auto& order = context_.services.order()) order->end_call(stream_, options_.device);
}

void Launch::wait() {
  const OnClock running(Clock::kernel);
  context_.services.synchronize_all();
  context_.services.rethrow();
}

Problem Launch::collect() {
  wait();
  isolate_device(std::nullopt);
  for (const auto& buffer : buffers_) buffer->check_canaries();
  workspace_->check_canaries();
  context_.services.check_canaries();
  if (context_.arena.guarding().mode != GuardMode::none) check_inputs();

  Problem after = problem_;
  for (auto& buffer : after.buffers) {
    if (buffer.role == Role::output) buffer.host = nullptr;
  }
  after.allocate();
  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    auto& buffer = after.buffers[index];
    if (buffer.role == Role::output) buffers_[index]->read(buffer.host.get());
  }
  check_gaps(problem_, after);
  for (const auto& [name, tensor] : returned_) {
    fetch_returned(context_.device, stream_, name, tensor, after);
  }
  return after;
}

Problem Launch::execute() {
  plan();
  run();
  return collect();
}

void Launch::check_inputs() {
  for (std::size_t index = 0; index < buffers_.size(); ++index) {
    const auto& buffer = problem_.buffers[index];
    if (buffer.role == Role::output || buffers_[index]->write_protected()) continue;
    Problem scratch;
    scratch.buffers.push_back({buffer.name, buffer.role, buffer.bytes, buffer.live});
    scratch.allocate();
    const auto& seen = scratch.buffers.front();
    buffers_[index]->read(seen.host.get());
    const auto offset = first_change(buffer, seen, {0, buffer.bytes});
    if (!offset) continue;
    throw Failure({"input_modified",
                   buffer.name,
                   fmt::format("write to an input: {} ({} bytes), at byte {}", buffer.name,
                               buffer.bytes, *offset),
                   {{"buffer", buffer.name}, {"offset_bytes", *offset}}});
  }
}

}  // namespace kvgate::harness
