#include "harness/cases/operator.hpp"
#include "harness/checks/check.hpp"
#include "harness/cli/console.hpp"
#include "harness/cli/run_flags.hpp"
#include "harness/core/json.hpp"
#include "harness/results/serialise.hpp"

namespace kvgate::harness {
namespace {

// Each item is shown as a line of columns, or as JSON.
struct Item {
  std::vector<std::string> columns;
  Json json;
};
using Items = std::vector<Item>;

void print_columns(const Items& items) {
  std::vector<std::size_t> widths;
  for (const auto& [columns, json] : items) {
    widths.resize(std::max(widths.size(), columns.size()));
    for (std::size_t i = 0; i + 1 < columns.size(); ++i) {
      widths[i] = std::max(widths[i], columns[i].size() + 2);
    }
  }
  for (const auto& [columns, json] : items) {
    std::string line;
    for (std::size_t i = 0; i + 1 < columns.size(); ++i) {
      line += fmt::format("{:<{}}", columns[i], widths[i]);
    }
    fmt::print("{}\n", printable(line + columns.back()));
  }
}

void add_library(Items& items, const std::string& library, bool must_load) {
  try {
    const auto spec = KernelSpec::parse(library);
    for (const auto& info : Worker(spec, {}).catalogue()) {
      if (!spec.name.empty() && info.name != spec.name) continue;
      auto json = as_json(info);
      json["library"] = spec.library;
      const auto name = spec.library + (info.name == spec.library ? "" : ":" + info.name);
      items.push_back({{name, device_type_name(info.device_type), info.op}, json});
    }
  } catch (const std::runtime_error& error) {
    if (must_load) throw;
    const auto why = split(error.what(), '\n');
    items.push_back({{library, "cannot be used: " + why.back()},
                     {{"library", library}, {"unavailable", error.what()}}});
  }
}

// Says whether the device is there.
bool add_device(Items& items, const DeviceName& device) {
  try {
    const auto facts = probe_device(device);
    auto json = as_json(facts);
    json["device"] = device.text();
    const auto memory = human_bytes(std::get<Index>(facts.at("memory_bytes")));
    items.push_back({{device.text(), as_text(json["name"]) + ", " + memory}, json});
    return true;
  } catch (const CannotRun& error) {
    if (device.ordinal.value_or(0) > 0) return false;
    items.push_back({{"cuda", fmt::format("{}", error.what())},
                     {{"device", "cuda"}, {"unavailable", error.what()}}});
    return false;
  }
}

class ListCommand : public Invocation {
 public:
  Flags flags() override {
    Flags flags{{"what", "WHAT", "cases, kernels, devices, suites, checks or axes", &what_}};
    cases_.add_to(flags);
    flags.push_back({"--device", "cpu|cuda", "The cases that run there. Default: all", &device_});
    flags.push_back(
        {"--kernel", "LIBRARY", "The kernels of this library; repeatable", &libraries_});
    flags.push_back({"--json", "", "As JSON, with more about each", &json_});
    return flags;
  }

  int run() override {
    const std::map<std::string, Items (ListCommand::*)() const> lists{
        {"axes", &ListCommand::axes},       {"cases", &ListCommand::cases},
        {"checks", &ListCommand::checks},   {"devices", &ListCommand::devices},
        {"kernels", &ListCommand::kernels}, {"suites", &ListCommand::suites}};
    if (!lists.contains(what_)) {
      std::vector<std::string> names;
      names.reserve(lists.size());
      for (const auto& list : lists) names.push_back(list.first);
      throw BadInput("{}", unknown("list", what_, names));
    }
    const auto items = (this->*lists.at(what_))();
    if (!json_) return print_columns(items), exit_passed;
    const char* separator = "\n";
    fmt::print("[");
    for (const auto& item : items)
      fmt::print("{}{}", std::exchange(separator, ",\n"), dump(item.json));
    fmt::print("\n]\n");
    return exit_passed;
  }

 private:
  SuiteContext context() const { return {DeviceName::parse(device_).type}; }

  Items cases() const {
    Items items;
    for (const auto& [c, name, checks] : select(cases_.selection("gate"), context()).entries) {
      auto axes = Json::object();
      for (const auto& axis : c.op().axes()) axes[axis.name] = c.text(axis.name);
      items.push_back({{c.id()},
                       {{"case", c.id()},
                        {"operator", c.op().name()},
                        {"name", name},
                        {"checks", checks},
                        {"axes", axes}}});
    }
    return items;
  }

  Items suites() const {
    Items items;
    for (const auto& name : cases_.targets.empty() ? suite_names() : cases_.targets) {
      const auto suite = load_suite(name, context());
      items.push_back(
          {{suite.name, fmt::format("{} cases", suite.entries.size()), suite.description},
           {{"name", suite.name},
            {"cases", suite.entries.size()},
            {"version", suite.version},
            {"hash", suite.hash},
            {"description", suite.description}}});
    }
    return items;
  }

  Items kernels() const {
    Items items;
    auto asked = libraries_;
    asked.insert(asked.end(), cases_.targets.begin(), cases_.targets.end());
    for (const auto& library : asked.empty() ? builtin_libraries() : asked) {
      add_library(items, library, !asked.empty());
    }
    return items;
  }

  Items devices() const {
    Items items;
    add_device(items, {KVGATE_CPU});
    for (int ordinal = 0; add_device(items, {KVGATE_CUDA, ordinal});) ++ordinal;
    return items;
  }

  Items checks() const {
    Items items;
    for (const auto& name : Checks::names()) {
      const auto& traits = Checks::find(name).traits();
      items.push_back(
          {{name, traits.help}, {{"name", name}, {"help", traits.help}, {"stock", traits.stock}}});
    }
    return items;
  }

  Items axes() const {
    Items items;
    for (const auto& op : cases_.targets.empty() ? Operators::names() : cases_.targets) {
      for (const auto& axis : Operators::find(op).axes()) {
        items.push_back({{op, axis.name + "=" + axis.fallback, axis.help},
                         {{"operator", op},
                          {"name", axis.name},
                          {"default", axis.fallback},
                          {"help", axis.help}}});
      }
    }
    return items;
  }

  std::string what_;
  SelectionFlags cases_;
  std::string device_ = "cuda";
  std::vector<std::string> libraries_;
  bool json_ = false;
};

const bool list_added =
    add_command<ListCommand>("list", "Show cases, kernels, devices, suites, checks or axes");

}  // namespace
}  // namespace kvgate::harness
