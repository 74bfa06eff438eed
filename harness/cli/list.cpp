#include "harness/cases/operator.hpp"
#include "harness/checks/check.hpp"
#include "harness/cli/console.hpp"
#include "harness/cli/describe.hpp"
#include "harness/cli/run_flags.hpp"
#include "harness/core/json.hpp"
#include "harness/results/serialise.hpp"
#include "harness/suites/inputs/model/model.hpp"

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

constexpr int max_gpus = 64;

// Says whether there may be another after it.
bool add_device(Items& items, const DeviceName& device) {
  try {
    const auto facts = probe_device(device);
    auto json = as_json(facts);
    json["device"] = device.text();
    const auto memory = human_bytes(std::get<Index>(facts.at("memory_bytes")));
    items.push_back({{device.text(), as_text(json["name"]) + ", " + memory}, json});
    return true;
  } catch (const CannotRun& error) {
    // A dead GPU may have healthy ones after it.
    const bool dead = dynamic_cast<const NoDevice*>(&error) == nullptr;
    if (!dead && device.ordinal.value_or(0) > 0) return false;
    const auto name = dead ? device.text() : "cuda";
    items.push_back({{name, error.what()}, {{"device", name}, {"unavailable", error.what()}}});
    return dead && device.ordinal < max_gpus;
  }
}

class ListCommand : public Invocation {
 public:
  Flags flags() override {
    Flags flags{{"what", "WHAT",
                 "cases, kernels, devices, suites, operators, axes, formats, checks or layers",
                 &what_}};
    cases_.add_to(flags);
    flags.push_back({"--device", "cpu|cuda", "The cases that run there. Default: all", &device_});
    flags.push_back(
        {"--kernel", "LIBRARY", "The kernels of this library; repeatable", &libraries_});
    flags.push_back({"--operator", "FILE", "Also the operators that this file defines; repeatable",
                     &operators_});
    flags.push_back({"--json", "", "As JSON, with more about each", &json_});
    return flags;
  }

  int run() override {
    const std::map<std::string, Items (ListCommand::*)() const> lists{
        {"axes", &ListCommand::axes},           {"cases", &ListCommand::cases},
        {"checks", &ListCommand::checks},       {"devices", &ListCommand::devices},
        {"kernels", &ListCommand::kernels},     {"suites", &ListCommand::suites},
        {"operators", &ListCommand::operators}, {"formats", &ListCommand::formats},
        {"layers", &ListCommand::layers}};
    if (!lists.contains(what_)) {
      std::vector<std::string> names;
      names.reserve(lists.size());
      for (const auto& list : lists) names.push_back(list.first);
      throw BadInput("{}", unknown("list", what_, names));
    }
    load_operators(operators_);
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
  SuiteContext context() const {
    SuiteContext context{DeviceName::parse(device_).type};
    for (const auto& op : Operators::names()) context.features[op] = {};
    return context;
  }

  Items cases() const {
    Items items;
    const auto selection = cases_.selection("gate");
    const auto entries = select(selection, context()).entries;
    require_matches(selection, entries);
    for (const auto& entry : entries) {
      if (shard_of(entry, selection.shard.count) != selection.shard.index) continue;
      const auto& [c, name, checks] = entry;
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
      Item item{{name, traits.help},
                {{"name", name}, {"help", traits.help}, {"stock", traits.stock}}};
      if (!cases_.targets.empty()) {
        const auto others = checks_not_for(Case::parse(cases_.targets.front()), {name});
        item.json["why_not"] = others.empty() ? "" : others.front().second;
        if (!others.empty()) item.columns.back() = "does not apply: " + others.front().second;
      }
      items.push_back(std::move(item));
    }
    return items;
  }

  Items axes() const {
    Items items;
    for (const auto& op : cases_.targets.empty() ? Operators::names() : cases_.targets) {
      for (const auto& axis : Operators::find(op).axes()) {
        auto json = as_json(axis);
        json["operator"] = op;
        items.push_back({{op, axis.name + "=" + axis.fallback, json["role"], axis.help}, json});
      }
    }
    return items;
  }

  Items operators() const {
    Items items;
    for (const auto& op : cases_.targets.empty() ? Operators::names() : cases_.targets) {
      const Description& description = Operators::find(op).description();
      const auto json = as_json(description);
      items.push_back({{op, json["bound"], join(description.outputs(), ", ")}, json});
    }
    return items;
  }

  Items layers() const {
    if (cases_.model.empty())
      throw BadInput("name a model: kvgate list layers --model CONFIG.json");
    const auto workload = read_model(cases_.model, cases_.ranks.value_or(1));
    for (const auto& key : workload.unread)
      fmt::print(stderr, "kvgate: note: the setting '{}' may change these layers\n",
                 printable(key));
    Items items;
    for (const auto& kind : workload.kinds) {
      const auto covered =
          kind.why_uncovered.empty() ? "covered" : "not covered: " + kind.why_uncovered;
      items.push_back({{kind.count > 0 ? std::to_string(kind.count) : "?", kind.text, covered},
                       Json::parse(kind.json)});
    }
    return items;
  }

  Items formats() const {
    Items items;
    for (const auto& format : cache_formats()) {
      const auto json = as_json(format);
      items.push_back({{format.name, join(json["caches"], ", "), format.feature}, json});
    }
    return items;
  }

  std::vector<std::string> operators_;
  std::string what_;
  SelectionFlags cases_;
  std::string device_ = "cuda";
  std::vector<std::string> libraries_;
  bool json_ = false;
};

const bool list_added = add_command<ListCommand>(
    "list", "Show cases, kernels, devices, suites, operators, axes, formats, checks or layers");

}  // namespace
}  // namespace kvgate::harness
