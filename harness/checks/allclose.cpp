// The usual practice, which `kvgate faults` shows beside the other checks: memory with other data
// around it, nothing poisoned or inspected, and allclose against a plain implementation.
#include <algorithm>
#include <cmath>

#include "harness/checks/check.hpp"
#include "harness/core/scope_exit.hpp"
#include "harness/core/shared_library.hpp"
#include "harness/launch/kernel_spec.hpp"
#include "harness/launch/outputs.hpp"
#include "harness/launch/trial.hpp"
#include "harness/tensors/elements.hpp"

namespace kvgate::harness {
namespace {

constexpr double tolerance = 1e-2;

Problem run_unwatched(Kernel& kernel, const Prepared& prepared) {
  auto& arena = kernel.context().arena;
  const ScopeExit restore([&arena, before = arena.guarding()] { arena.set_guarding(before); });
  // With room around each buffer and nobody looking at the canaries, this is a pool.
  arena.set_guarding({GuardMode::canary});
  Launch launch(kernel, prepared, {.edge = Edge::start, .poison = 0});
  launch.plan();
  launch.run();
  launch.wait();
  auto after = prepared.problem.with_own_outputs();
  for (std::size_t i = 0; i < after.buffers.size(); ++i) {
    const auto& buffer = after.buffers[i];
    if (buffer.role == Role::output) launch.allocation(i).read(buffer.host.get());
  }
  for (const auto& [name, tensor] : launch.returned()) {
    fetch_returned(kernel.context().device, launch.stream(), name, tensor, after);
  }
  return after;
}

// What kvgate's `cpu` kernel makes of the case.
Problem plain_answer(const Case& c) {
  static const SharedLibrary library({KernelSpec::parse("cpu").file});
  const auto list_kernels = library.find<decltype(kvgate_kernels)>("kvgate_kernels");
  if (list_kernels == nullptr) throw CannotRun("the cpu kernels: {}", library.error());
  const auto infos = read_catalogue(*list_kernels());
  const auto info = std::ranges::find(infos, c.op().name(), &KernelInfo::op);
  if (info == infos.end()) throw CannotRun("there is no cpu kernel for {}", c.op().name());
  DeviceContext context({KVGATE_CPU});
  Kernel plain(context, *list_kernels()->kernels[info - infos.begin()], *info, "");
  return Launch(plain, plain.prepare(c)).execute();
}

double element(const Problem& problem, const Tensor& tensor, Index number) {
  Index offset = 0;
  for (Index axis = std::ssize(tensor.shape) - 1; axis >= 0; --axis) {
    offset += number % tensor.shape[axis] * tensor.strides[axis];
    number /= tensor.shape[axis];
  }
  return ref::load(format_of(tensor.dtype),
                   problem.data(tensor) + offset * element_bytes(tensor.dtype));
}

void require_close(const Problem& after, const Problem& plain, const Tensor& tensor) {
  const Tensor& plain_tensor = plain.tensor(tensor.name);
  for (Index i = 0; i < tensor.elements(); ++i) {
    // Where the plain kernel leaves its NaN, the output is not defined.
    const double expected = element(plain, plain_tensor, i);
    const double got = element(after, tensor, i);
    if (std::isnan(expected) || got == expected) continue;
    if (std::abs(got - expected) <= tolerance * (1 + std::abs(expected))) continue;
    throw Failure({"not_close", tensor.name,
                   fmt::format("not close: element {} of {} is {:.7g}, expected {:.7g}", i,
                               tensor.name, got, expected)});
  }
}

class Allclose : public Check {
 public:
  Allclose()
      : Check({.name = "allclose",
               .help = "the usual practice, for comparison: no guards, no poison, allclose(1e-2)",
               .rank = 220,
               .stock = false}) {}

  std::string why_not(const Case& c) const override {
    return c.op().description().source.empty() ? "" : "kvgate has no plain kernel for the operator";
  }

  void run(Trial& trial) const override {
    Trial usual(trial.kernel(), trial.c().with("unused", "plausible"));
    const auto after = run_unwatched(usual.kernel(), usual.prepared());
    const Description& description = trial.c().op().description();
    // Indices and stored tokens are compared exactly, in anybody's tests.
    const auto is_indices = [](const Tensor* output) {
      return output != nullptr && output->dtype == KVGATE_I32;
    };
    const bool has_indices =
        std::ranges::any_of(description.outputs(), is_indices,
                            [&](const std::string& name) { return after.find(name); });
    if (description.bound == Bound::exact || has_indices)
      return usual.judge(usual.prepared().problem, after);
    const auto plain = plain_answer(trial.c().with("unused", "nan"));
    const auto changed = usual.prepared().conventions.declaration.changes_from({});
    for (const auto& name : description.outputs()) {
      const bool comparable = std::ranges::none_of(
          description.tensor(name)->conventions, [&](auto& key) { return changed.contains(key); });
      if (comparable && after.find(name) != nullptr)
        require_close(after, plain, after.tensor(name));
    }
  }
};

const bool allclose_added = Checks::add(std::make_unique<Allclose>());

}  // namespace
}  // namespace kvgate::harness
