#include "harness/workers/service.hpp"

#include <cstdlib>
#include <span>
#include "harness/cases/described.hpp"
#include "harness/checks/check.hpp"
#include "harness/checks/leaks.hpp"
#include "harness/core/shared_library.hpp"
#include "harness/core/text.hpp"
#include "harness/launch/kernel_spec.hpp"
#include "harness/launch/watchdog.hpp"

namespace kvgate::harness {

Service::Service(const kvgate_library& library,
                 std::vector<const kvgate_operator_library*> operators)
    : library_(library) {
  const char* files = std::getenv(operators_variable);
  for (const auto& file : split(files != nullptr ? files : "", '\n')) {
    // A Python worker has imported its own.
    if (file.empty() || file.ends_with(".py")) continue;
    const SharedLibrary loaded({file});
    const auto list = loaded.find<decltype(kvgate_operators)>("kvgate_operators");
    if (list == nullptr)
      throw BadInput("{}: {}", file,
                     loaded ? "it does not export kvgate_operators()" : loaded.error());
    operators.push_back(list());
  }
  for (const auto* offered : operators) {
    if (offered == nullptr || offered->interface_version != KVGATE_INTERFACE_VERSION) {
      throw BadInput("kvgate_operators() must give a library with interface_version {}",
                     KVGATE_INTERFACE_VERSION);
    }
    for (const auto* native : std::span(offered->operators, offered->operator_count)) {
      if (native == nullptr || native->description == nullptr || native->reference == nullptr) {
        throw BadInput("every operator needs a `description` and a `reference`");
      }
      operators_.push_back(&add_described_operator(native->description, native));
    }
  }
  catalogue_ = read_catalogue(library);
}

std::vector<std::string> Service::validated_operators() const {
  std::vector<std::string> descriptions;
  for (const Operator* op : operators_) {
    op->expect(op->generate(Case(*op)), {}, Trial::max_reference_flops);
    descriptions.push_back(op->description().source);
  }
  return descriptions;
}

void Service::open(const DeviceName& device, std::string kernel_name, std::string options,
                   std::string declared) {
  declared_ = std::move(declared);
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
      if (const auto known = kernels_.find(op); known != kernels_.end()) return known->second;
      KernelInfo declared = info;
      declared.declaration = info.declaration.with(declared_);
      return kernels_.try_emplace(op, context(), *library_.kernels[i], declared, options_)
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
    return refusal.what();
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
  Kernel& kernel = trial_->kernel();
  kernel.take_changes();
  try {
    Checks::find(check).run(*trial_);
  } catch (Failure& failure) {
    name_leak(failure.finding, Checks::find(check), *trial_);
    throw;
  }
  // The case's own first run may have been another check's.
  trial_->notes().declaration = trial_->declaration_changes();
  trial_->notes().declaration.merge(kernel.take_changes());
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
