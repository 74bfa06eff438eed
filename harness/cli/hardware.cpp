// Tests of the device itself. No kernel is under test, so they run in the command's own process.
#include <unistd.h>

#include <filesystem>

#include "harness/cli/command.hpp"
#include "harness/cli/console.hpp"
#include "harness/core/interrupt.hpp"
#include "harness/core/json.hpp"
#include "harness/devices/hardware/ceilings.hpp"
#include "harness/devices/hardware/collective_rates.hpp"
#include "harness/devices/hardware/conformance.hpp"
#include "harness/devices/hardware/soak.hpp"
#include "harness/results/serialise.hpp"

namespace kvgate::harness {
namespace {

constexpr double share_of_free_memory = 0.9;
constexpr Index mebibytes_of_host_memory = 64;
constexpr double most_samples = 240;

class HardwareCommand : public Invocation {
 public:
  Flags flags() override {
    return {{"test", "TEST",
             "facts, ceilings, host, links, collectives, power, soak or conformance", &test_},
            {"--device", "DEVICE", "cpu, cuda[:N], hip[:N] or a plug-in's path. Default: cuda",
             &device_},
            {"--seconds", "S", "Of the soak or the power test. Default: 30", &seconds_, 0, 1e7},
            {"--mebibytes", "N", "Memory of the soak. Default: 90% of a GPU's free memory",
             &mebibytes_, Soak::least_tiles, 1e8},
            {"--out", "FILE", "Write the outcome as JSON", &out_}};
  }

  int run() override {
    const std::map<std::string, void (HardwareCommand::*)(const DeviceName&)> tests{
        {"ceilings", &HardwareCommand::ceilings},
        {"collectives", &HardwareCommand::collectives},
        {"conformance", &HardwareCommand::conformance},
        {"facts", &HardwareCommand::facts},
        {"host", &HardwareCommand::host},
        {"links", &HardwareCommand::links},
        {"power", &HardwareCommand::power},
        {"soak", &HardwareCommand::soak}};
    if (!tests.contains(test_)) {
      std::vector<std::string> names;
      names.reserve(tests.size());
      for (const auto& test : tests) names.push_back(test.first);
      throw BadInput("{}", unknown("test", test_, names));
    }
    refuse_unwritable_output();
    try {
      (this->*tests.at(test_))(DeviceName::parse(device_));
    } catch (const DeviceFault& fault) {
      fail(fmt::format("the device was lost: {}", fault.what()));
    } catch (const Failure& failure) {
      fail(failure.what());
    } catch (const Interrupted&) {
      outcome_["not_run"] = "it was interrupted";
      save();
      throw;
    }
    save();
    return outcome_.contains("failure") ? exit_finding : exit_passed;
  }

 private:
  // Before a soak of hours, and not after it.
  void refuse_unwritable_output() const {
    if (out_.empty()) return;
    auto folder = std::filesystem::absolute(out_).parent_path();
    while (access(folder.c_str(), F_OK) != 0) folder = folder.parent_path();
    if (std::filesystem::is_directory(out_) || !is_directory(folder) ||
        (access(folder.c_str(), W_OK) != 0 && access(out_.c_str(), W_OK) != 0)) {
      throw BadInput("--out: cannot write {}", out_);
    }
    const auto plugin = DeviceName::parse(device_).plugin;
    if (std::error_code missing; std::filesystem::equivalent(out_, plugin, missing)) {
      throw BadInput("--out: {} is the device's plug-in", out_);
    }
  }

  void save() const {
    if (!out_.empty()) write_file(out_, dump(outcome_, 1) + "\n");
  }

  void sample(const Device& device, double seconds) {
    auto& added = outcome_["samples"].emplace_back(as_json(device.health()));
    added["seconds"] = seconds;
    sample_due_ = seconds + std::max(0.5, seconds_ / most_samples);
  }

  void note_rates(const Facts& rates) {
    for (const auto& [key, rate] : rates) note_rate(key, std::get<double>(rate));
  }

  void fail(const std::string& why) {
    outcome_["failure"] = why;
    fmt::print("FAIL  {}\n", printable(why));
  }

  void note_rate(const std::string& name, double rate) {
    outcome_["rates"][name] = rate;
    fmt::print("{:<24}{:10.1f}\n", name, rate);
  }

  void facts(const DeviceName& name) {
    const auto device = open_device(name);
    outcome_["facts"] = as_json(device->facts());
    sample(*device, 0);
    fmt::print("{}\n", printable(dump(outcome_["facts"], 1), true));
  }

  void ceilings(const DeviceName& name) { note_rates(measure_ceilings(*open_device(name))); }

  void host(const DeviceName& name) {
    const auto device = open_device(name);
    note_rates(measure_host_link(*device));
    sample(*device, 0);  // An idle link drops to a lower generation.
  }

  void collectives(const DeviceName& name) {
    const auto device = open_device(name);
    const auto soaker = device->make_soaker();
    const auto ranks = soaker ? soaker->collectives(device->physical_count()) : nullptr;
    if (!ranks) throw CannotRun("{} has no collectives", name.text());
    note_rates(measure_collectives(*ranks));
  }

  void power(const DeviceName& name) {
    const auto device = open_device(name);
    const auto soaker = device->make_soaker();
    const auto load = soaker ? soaker->power_load() : nullptr;
    if (!load) throw CannotRun("{} has no power test", name.text());
    load->queue();
    const auto cold = load->digest();
    const Stopwatch watch;
    double flops = 0;
    do {
      throw_if_interrupted();
      flops += load->queue();
      if (watch.seconds() >= sample_due_) sample(*device, watch.seconds());
      load->wait();
    } while (watch.seconds() < seconds_);
    outcome_["seconds"] = watch.seconds();
    note_rate("sustained_bf16_tflop_s", flops / watch.seconds() / 1e12);
    if (load->digest() != cold) fail("a matrix product gave other bits when hot than when cold");
  }

  void links(const DeviceName& name) {
    const auto device = open_device(name);
    const int count = device->physical_count();
    if (count < 2) throw CannotRun("links need two GPUs; {} has one", name.text());
    for (int from = 0; from < count; ++from) {
      for (int to = 0; to < count; ++to) {
        throw_if_interrupted();
        if (from != to)
          note_rate(fmt::format("{}_to_{}_gb_s", from, to), measure_link(*device, from, to));
      }
    }
  }

  void soak(const DeviceName& name) {
    const auto device = open_device(name);
    const Index free = device->free_bytes();
    const Index usual = name.type == KVGATE_CPU ? mebibytes_of_host_memory << 20
                                                : static_cast<Index>(share_of_free_memory * free);
    const Index bytes = mebibytes_ ? *mebibytes_ << 20 : usual;
    if (bytes > free) {
      throw CannotRun("the soak needs {}, and {} is free", human_bytes(bytes), human_bytes(free));
    }
    Soak soak(*device, bytes);
    const Stopwatch watch;
    std::string corruption;
    while (corruption.empty() &&
           (watch.seconds() < seconds_ || soak.rounds() < Soak::least_rounds)) {
      throw_if_interrupted();
      if (watch.seconds() >= sample_due_) sample(*device, watch.seconds());
      soak.write();
      corruption = soak.verify();
      outcome_.update({{"seconds", watch.seconds()},
                       {"bytes", soak.memory().bytes()},
                       {"rounds", soak.rounds()},
                       {"units", soak.units()},
                       {"units_seen", soak.units_seen()}});
    }
    sample(*device, watch.seconds());
    if (!corruption.empty()) return fail(corruption);
    const auto digest = fmt::format("v{}-{:016x}", Soak::version, soak.digest());
    outcome_["digest"] = digest;
    fmt::print("{} rounds over {} on {} units agreed bit for bit; digest {}\n", soak.rounds(),
               human_bytes(soak.memory().bytes()), soak.units_seen(), digest);
  }

  void conformance(const DeviceName& name) {
    std::vector<std::string> broken;
    for (const auto& promise : test_conformance(name)) {
      const bool kept = promise.broken.empty();
      fmt::print("{:<14}{} for {}{}\n", promise.name, kept ? "trusted" : "NOT trusted",
                 promise.trusted_for, kept ? "" : ": " + printable(promise.broken));
      outcome_["promises"][promise.name] = kept ? "kept" : promise.broken;
      if (!kept) broken.push_back(promise.name);
    }
    if (!broken.empty()) fail("the back end breaks " + join(broken, ", "));
  }

  std::string test_;
  std::string device_ = "cuda";
  double seconds_ = 30;
  double sample_due_ = 0;
  std::optional<Index> mebibytes_;
  std::string out_;
  Json outcome_ = Json::object();
};

const bool hardware_added = add_command<HardwareCommand>(
    "hardware",
    "Test a device itself: ceilings, links, power, a soak, or its back end's conformance");

}  // namespace
}  // namespace kvgate::harness
