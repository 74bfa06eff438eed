#include <algorithm>

#include "harness/cases/lengths.hpp"
#include "harness/checks/check.hpp"
#include "harness/devices/memory/findings.hpp"
#include "harness/launch/call.hpp"
#include "harness/launch/trial.hpp"
#include "harness/tensors/slices.hpp"

namespace kvgate::harness {
namespace {

// One thing wrong with one argument.
struct Mistake {
  std::string tensor;
  std::string what;
  // How it looks to the kernel, where it is safe to pretend, and how to make it real.
  std::function<void(kvgate_tensor&)> describe;
  std::function<void(Problem&, LaunchOptions&)> commit;
};

Mistake misplaced(const Problem& problem, const Tensor& tensor, int device) {
  return {tensor.name, fmt::format("on {}, with the rest on device 0", place_name(device)),
          [device](kvgate_tensor& native) { place(native, device); },
          [device, buffer = problem.buffer_of(tensor).name](Problem&, LaunchOptions& options) {
            options.misplaced = {{buffer, device}};
          }};
}

Mistake widened(const Tensor& tensor) {
  return {tensor.name, "as int64", {}, [tensor](Problem& problem, LaunchOptions&) {
            const auto narrow = problem;
            std::ranges::find(problem.tensors, tensor.name, &Tensor::name)->dtype = KVGATE_I64;
            const auto& wide = lay_out_anew(problem, tensor.name, tensor.shape, tensor.strides);
            std::copy_n(narrow.data<std::int32_t>(tensor), tensor.span() / 4,
                        problem.data<Index>(wide));
          }};
}

Mistake shortened(const Tensor& tensor) {
  return {tensor.name, "with one request too few", {}, [tensor](Problem& problem, LaunchOptions&) {
            keep_slice(problem, tensor.name, {0, 0, tensor.shape[0] - 1});
          }};
}

// The memory stays as it is, so a kernel that takes no notice is right.
Mistake misdescribed(const Tensor& tensor, std::string what,
                     const std::function<void(kvgate_tensor&)>& describe) {
  return {tensor.name, std::move(what), describe,
          [describe, name = tensor.name](Problem&, LaunchOptions& options) {
            options.describe = [=](kvgate_tensor& native) {
              if (native.name == name) describe(native);
            };
          }};
}

std::vector<Mistake> mistakes_in(const Case& c, const Problem& problem) {
  const Description& description = c.op().description();
  const auto is_per_request = [&](const TensorSpec& spec) {
    return split(spec.dims, ' ').front() == c.axis(AxisRole::requests);
  };
  // Without an input that says how many requests there are, fewer would be a valid call.
  const bool counted = std::ranges::any_of(description.tensors, [&](const TensorSpec& spec) {
    return spec.role == TensorRole::input && is_per_request(spec);
  });
  const Index batch = request_count(c);
  std::vector<Mistake> all;
  for (const auto& tensor : problem.tensors) {
    if (std::ranges::count(problem.tensors, tensor.buffer, &Tensor::buffer) > 1) continue;
    all.push_back(misplaced(problem, tensor, 1));
    all.push_back(misplaced(problem, tensor, KVGATE_HOST_MEMORY));
    all.push_back(misdescribed(tensor, "with an axis too many", [](kvgate_tensor& native) {
      native.shape[native.rank] = 2;
      native.strides[native.rank++] = 0;
    }));
    if (problem.buffer_of(tensor).role != Role::metadata || tensor.dtype != KVGATE_I32) {
      all.push_back(misdescribed(tensor, "with another dtype", [](kvgate_tensor& native) {
        native.dtype = native.dtype == KVGATE_I32 ? KVGATE_F32 : KVGATE_I32;
      }));
      continue;
    }
    all.push_back(widened(tensor));
    // One row would broadcast.
    const bool per_request =
        tensor.shape[0] == batch && is_per_request(*description.tensor(tensor.name));
    if (per_request && batch > 2 && counted) all.push_back(shortened(tensor));
  }
  return all;
}

// Whether `call` ends in a clean error. Throws Failure if that does not name the argument.
bool refused(const Mistake& mistake, const std::function<void()>& call) {
  try {
    call();
    return false;
  } catch (const NotSupported&) {
    return true;
  } catch (const Failure& failure) {
    const auto& found = failure.finding;
    const bool named =
        found.cause == mistake.tensor || found.message.find(mistake.tensor) != std::string::npos;
    if (found.kind == "refused" && named) return true;
    throw Failure(
        {"not_refused",
         mistake.tensor,
         fmt::format("not refused by name: {} {}; {}", mistake.tensor, mistake.what, found.message),
         {{"buffer", mistake.tensor}}});
  }
}

class Refusal : public Check {
 public:
  Refusal()
      : Check({.name = "refusal",
               .help = "each argument misplaced or malformed: refused by name, or right",
               .rank = 120,
               .ability = "validates"}) {}

  std::string why_not(const Case& c) const override { return why_not_varied(c); }

  void run(Trial& trial) const override {
    auto& kernel = trial.kernel();
    kernel.require(traits().ability);
    if (trial.baseline_judgement().finding) throw NotSupported("it is wrong on the valid call too");
    const auto& prepared = trial.prepared();

    // Most mistakes are refused at sight, which takes no memory of their own.
    const Mistake* shown = nullptr;
    Launch pretence(kernel, prepared, {.describe = [&](kvgate_tensor& native) {
                      if (native.name == shown->tensor) shown->describe(native);
                    }});
    for (const auto& mistake : mistakes_in(trial.c(), prepared.problem)) {
      shown = &mistake;
      if (mistake.describe && refused(mistake, [&] { pretence.plan(); })) continue;
      refused(mistake, [&] {
        auto problem = prepared.problem;
        LaunchOptions options;
        mistake.commit(problem, options);
        auto after =
            Launch(kernel, kernel.accept(problem, prepared.conventions), options).execute();
        trial.judge(prepared.problem, with_outputs_of(prepared.problem, after));
      });
    }
  }

 private:
  static Problem with_outputs_of(Problem problem, const Problem& other) {
    for (std::size_t index = 0; index < problem.buffers.size(); ++index) {
      if (problem.buffers[index].role == Role::output)
        problem.buffers[index] = other.buffers[index];
    }
    return problem;
  }
};

const bool refusal_added = Checks::add(std::make_unique<Refusal>());

}  // namespace
}  // namespace kvgate::harness
