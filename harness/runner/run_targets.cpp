#include "harness/runner/run_targets.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "harness/cases/operator.hpp"
#include "harness/core/error.hpp"
#include "harness/core/machine.hpp"
#include "harness/core/text.hpp"
#include "harness/core/threads.hpp"

namespace kvgate::harness {
namespace {

struct Library {
  KernelSpec spec;
  bool against = false;
  std::vector<KernelInfo> kernels;  // Those that the spec names, on any device.
  // It becomes an query worker, because a Python worker takes seconds to start.
  std::shared_ptr<Worker> reader;

  bool runs_on(kvgate_device_type type) const {
    return std::ranges::count(kernels, type, &KernelInfo::device_type) > 0;
  }
};

Library read_library(const std::string& text, bool against, const TargetRequest& request) {
  const bool likened = !against && !request.like.empty();
  auto spec = KernelSpec::parse(likened ? text + ",like=" + request.like : text, request.operators);
  spec.interprets = request.device == "cpu" && !request.for_timing;
  auto reader = std::make_shared<Worker>(spec, WorkerOptions{.limits = request.limits});
  auto kernels = reader->catalogue();
  std::set<std::string> names;
  for (const auto& kernel : kernels) names.insert(kernel.name);
  if (names.empty()) throw CannotLoad("{} has no kernels", spec.library);
  if (!spec.name.empty() && !names.contains(spec.name)) {
    throw BadInput("{}: {}", spec.library,
                   unknown("kernel", spec.name, {names.begin(), names.end()}));
  }
  std::erase_if(kernels,
                [&](const auto& kernel) { return !spec.name.empty() && kernel.name != spec.name; });
  const auto operators = Operators::names();
  const auto known = [&](const auto& kernel) {
    return std::ranges::count(operators, kernel.op) > 0;
  };
  if (std::ranges::none_of(kernels, known)) {
    throw CannotLoad("{}: {}", spec.library, unknown("operator", kernels.front().op, operators));
  }
  return {spec, against, kernels, reader};
}

void probe(RunTargets& targets) {
  targets.probe = std::make_shared<Worker>(KernelSpec::parse("cpu"), targets.worker);
  targets.device_facts = targets.probe->device_facts();
}

void choose_device(RunTargets& targets, const std::string& asked,
                   const std::vector<Library>& libraries) {
  const auto all_run_on = [&](kvgate_device_type type) {
    return std::ranges::all_of(libraries,
                               [&](const auto& library) { return library.runs_on(type); });
  };
  auto& device = targets.worker.device;
  device = !asked.empty() ? DeviceName::parse(asked)
                          : DeviceName{all_run_on(KVGATE_CUDA) ? KVGATE_CUDA : KVGATE_CPU};
  try {
    probe(targets);
  } catch (const NoDevice&) {
    if (!asked.empty() || !all_run_on(KVGATE_CPU)) throw;
    device = {KVGATE_CPU};
    probe(targets);
  }
}

std::vector<std::string> own_libraries(const RunTargets& targets, bool fastest_only) {
  if (targets.worker.device.type == KVGATE_CPU) return {"cpu"};
  if (targets.worker.device.type == KVGATE_PLUGIN) {
    throw BadInput("kvgate has no kernels of its own for this device; give --kernel");
  }
  const auto built = builtin_libraries();
  const auto capability =
      parse_real(std::get<std::string>(targets.device_facts.at("compute_capability")));
  // The quickest first.
  std::vector<std::string> own{"cuda"};
  if (capability == 9 && std::ranges::count(built, "hopper") > 0) {
    own.insert(own.begin(), "hopper");
  } else if (capability >= 8 && std::ranges::count(built, "mma") > 0) {
    own.insert(own.begin(), "mma");
  }
  if (fastest_only) own.resize(1);
  return own;
}

// Workers see only the GPUs that were chosen, so that PyTorch's first one is the harness's too.
void share_gpus(RunTargets& targets) {
  const auto& facts = targets.device_facts;
  auto& worker = targets.worker;
  worker.exclusive = facts.contains("compute_mode");
  if (!facts.contains("uuids") || worker.device.ordinal) return;
  worker.gpus = split(std::get<std::string>(facts.at("uuids")), ',');
  worker.environment["CUDA_VISIBLE_DEVICES"] = join(worker.gpus, ",");
}

void add_subject(RunTargets& targets, KernelSpec spec, std::vector<KernelInfo> kernels,
                 bool against, std::shared_ptr<Worker> query_worker = {}) {
  auto label = spec.label();
  for (int copy = 2; std::ranges::count(targets.subjects, label, &KernelUnderTest::label) > 0;
       ++copy) {
    label = fmt::format("{}@{}", spec.label(), copy);
  }
  // One that has started already sees every GPU.
  if (!query_worker || !targets.worker.gpus.empty())
    query_worker = std::make_shared<Worker>(spec, targets.worker);
  query_worker->set_device(targets.worker.device);
  targets.subjects.push_back(
      {std::move(spec), label, std::move(kernels), against, false, query_worker});
}

void add_subjects(RunTargets& targets, Library library) {
  const auto type = targets.worker.device.type;
  if (!library.runs_on(type)) {
    throw CannotRun("{} has no kernel for the {} device", library.spec.text(),
                    device_type_name(type));
  }
  std::erase_if(library.kernels, [&](const auto& kernel) { return kernel.device_type != type; });
  std::set<std::string> operators;
  std::map<std::string, std::vector<KernelInfo>> by_name;
  for (const auto& kernel : library.kernels) {
    operators.insert(kernel.op);
    by_name[kernel.name].push_back(kernel);
  }
  if (operators.size() == library.kernels.size()) {
    return add_subject(targets, library.spec, library.kernels, library.against, library.reader);
  }
  for (const auto& [name, kernels] : by_name) {
    library.spec.name = name;
    add_subject(targets, library.spec, kernels, library.against);
  }
}

}  // namespace

bool KernelUnderTest::implements(const std::string& op) const {
  return std::ranges::count(kernels, op, &KernelInfo::op) > 0;
}

void load_operators(const std::vector<std::string>& files, const TimeLimits& limits) {
  for (const auto& file : files) Worker(KernelSpec::parse(file), {.limits = limits}).catalogue();
}

Facts probe_device(const DeviceName& device) {
  return Worker(KernelSpec::parse("cpu"), {device}).device_facts();
}

RunTargets find_device(const TargetRequest& request) {
  load_operators(request.operators, request.limits);
  RunTargets targets{{.limits = request.limits}};
  choose_device(targets, request.device, {});
  share_gpus(targets);
  return targets;
}

RunTargets targets_on(RunTargets device, const std::string& kernel, TargetRequest request) {
  request.for_timing = true;
  add_subjects(device, read_library(kernel, false, request));
  for (auto& subject : device.subjects) subject.named = true;
  return device;
}

RunTargets find_targets(const TargetRequest& request) {
  if (!request.like.empty() && request.kernels.empty()) throw BadInput("--like needs --kernel");
  std::vector<Library> libraries;
  // Side by side, because each Python worker takes seconds to import its library.
  const auto read = [&](const std::vector<std::string>& texts, Index subjects) {
    const Index first = std::ssize(libraries);
    libraries.resize(first + texts.size());
    in_threads(std::ssize(texts), usable_cores(), [&](Index i) {
      libraries[first + i] = read_library(texts[i], i >= subjects, request);
    });
  };
  auto given = request.kernels;
  given.insert(given.end(), request.against.begin(), request.against.end());
  read(given, std::ssize(request.kernels));

  RunTargets targets{{.limits = request.limits}};
  choose_device(targets, request.device, libraries);
  share_gpus(targets);
  if (!request.for_timing) targets.probe.reset();
  if (request.kernels.empty()) {
    const auto own = own_libraries(targets, request.for_timing && !request.fill_gaps);
    read(own, std::ssize(own));
  }
  std::ranges::stable_sort(libraries, {}, &Library::against);
  for (const auto& library : libraries) add_subjects(targets, library);
  for (auto& subject : targets.subjects)
    subject.named = subject.against || !request.kernels.empty();
  return targets;
}

}  // namespace kvgate::harness
