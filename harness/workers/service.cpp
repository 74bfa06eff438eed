#include "harness/workers/service.hpp"

#include "harness/checks/check.hpp"
#include "harness/core/text.hpp"
#include "harness/launch/watchdog.hpp"

namespace kvgate::harness {

void Service::open(const DeviceName& device, std::string kernel_name, std::string options) {
  trial_.reset();
  loaded_.reset();
  kernels_.clear();
  if (!context_) server_.emplace(context_.emplace(device).device);
  kernel_name_ = std::move(kernel_name);
  options_ = std::move(options);
}

Kernel& Service::kernel_for(const Case& c) {
  const auto& op = c.op().name();
  for (std::size_t i = 0; i < catalogue_.size(); ++i) {
    const auto& info = catalogue_[i];
    if (info.op == op && info.device_type == context().device.type() &&
        (kernel_name_.empty() || info.name == kernel_name_)) {
      return kernels_.try_emplace(op, context(), *library_.kernels[i], info, options_)
          .first->second;
    }
  }
  throw NotSupported("the kernel does not implement {}", op);
}

std::string Service::why_unsupported(const Case& c) {
  try {
    kernel_for(c).lay_out(c);
    return "";
  } catch (const NotSupported& refusal) {
    return *refusal.what() != '\0' ? refusal.what() : "it gave no reason";
  }
}

Notes Service::check(const Case& c, const std::string& check, const Guarding& guarding) {
  const auto& before = context().arena.guarding();
  const bool guarded_alike = before.mode == guarding.mode && !before.only && !guarding.only;
  context().arena.set_guarding(guarding);
  if (!trial_ || trial_->c() != c) {
    trial_.reset();
    context().device.forget_events();
    trial_.emplace(kernel_for(c), c,
                   [this](const Case& other) -> Kernel& { return kernel_for(other); });
  }
  if (!guarded_alike) trial_->forget_baseline();
  trial_->notes() = {};
  Checks::find(check).run(*trial_);
  return trial_->notes();
}

Needs Service::needs(const Case& c) {
  const auto [problem, conventions, workspace_bytes] = kernel_for(c).lay_out(c);
  std::vector<std::string> pairs;
  for (const auto& [key, value] : conventions.declaration.values()) {
    if (!value.empty()) pairs.push_back(key + "=" + value);
  }
  return {join(pairs, ","), conventions.lse, problem.live_bytes() + workspace_bytes};
}

void Service::load(const Case& c, const std::string& handle) {
  unload();
  context().arena.set_guarding({GuardMode::none});
  context().device.forget_events();
  const auto timer_of = [this](int device) -> Timer& { return context().timer(device); };
  loaded_.emplace(kernel_for(c), timer_of, c, handle);
}

void Service::unload() {
  loaded_.reset();
  if (server_) server_->clear();
}

void Service::settle() {
  const OnClock running(Clock::kernel);
  if (context_) context_->device.synchronize_all();
}

}  // namespace kvgate::harness
