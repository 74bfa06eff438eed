#include "harness/suites/suite_file.hpp"

#include <algorithm>
#include <ranges>

#include "harness/cases/operator.hpp"
#include "harness/checks/check.hpp"
#include "harness/core/hash.hpp"
#include "harness/suites/adapt.hpp"
#include "harness/suites/factors.hpp"
#include "harness/suites/own_groups.hpp"

namespace kvgate::harness {
namespace {

// A word with no slash and no extension is the name of a suite that comes with kvgate.
bool is_stock(const std::string& name_or_path) {
  return name_or_path.find_first_of("/.") == std::string::npos;
}

Path locate(const std::string& name_or_path, const Path& folder) {
  if (!is_stock(name_or_path)) return folder / name_or_path;
  if (std::ranges::count(suite_names(), name_or_path) == 0) {
    throw BadInput("{}", unknown("suite", name_or_path, suite_names()));
  }
  return share_folder() / "suites" / (name_or_path + ".json");
}

int read_cover(const Field& cover) {
  if (cover.word() == "all") return Group::every_case;
  const auto strength = parse_integer(cover.word()).value_or(0);
  if (strength < 1 || strength > 3) cover.fail("expected 1, 2, 3 or \"all\", got " + cover.json());
  return static_cast<int>(strength);
}

std::vector<std::string> read_checks(const Field& checks) {
  if (checks.is_text() && checks.text() == "all") return {};
  std::vector<std::string> names;
  for (const auto& check : checks.one_or_more()) {
    const auto name = check.text();
    names.push_back(check.blame([&] { return Checks::find(name).name(); }));
  }
  return names;
}

Ranges read_ranges(const Field& field) {
  field.allow_only({"draws", "moving", "max_bytes", "max_flops"});
  Ranges ranges;
  if (const auto draws = field.find("draws")) ranges.draws = draws->integer(1, 32);
  if (const auto moving = field.find("moving")) ranges.moving = moving->boolean();
  if (const auto bytes = field.find("max_bytes")) ranges.max_bytes = bytes->real(1);
  if (const auto flops = field.find("max_flops")) ranges.max_flops = flops->real(1);
  return ranges;
}

std::uint64_t with_workload(std::uint64_t hash, const Workload& workload) {
  if (workload.empty()) return hash;
  auto settings = workload.batches;
  for (const auto& layer : workload.layers) settings.push_back(layer.axes);
  for (const auto& axes : settings) {
    for (const auto& [axis, value] : axes) hash = mix(hash, hash_text(axis + "=" + value));
  }
  return mix(hash, workload.context);
}

class SuiteReader {
 public:
  SuiteFile read(const std::string& name_or_path, const Workload& workload) {
    const auto path = locate(name_or_path, {});
    const auto document = read_document(path);
    Suite suite{.name = path.stem(),
                .hash = fmt::format("{:016x}", with_workload(hash_, workload))};
    suite.covers_kernel = covers_kernel_ && workload.layers.empty();
    if (const auto text = document.find("description")) suite.description = text->text();
    if (const auto version = document.find("version")) suite.version = version->integer(1);
    if (groups_.empty()) document.fail("a suite needs `groups` or `include`");
    // A user's model and trace stay as they are.
    if (!workload.empty()) ranges_.clear();
    return {std::move(suite), std::move(groups_), std::move(ranges_)};
  }

 private:
  Field read_document(const Path& path) {
    auto document = Field::read(path);
    document.allow_only({"description", "version", "fit", "include", "groups", "ranges"});
    hash_ = mix(hash_, hash_text(document.json()));
    std::error_code ignored;
    const auto identity = std::filesystem::weakly_canonical(path, ignored);
    finished_[identity] = false;
    const auto first_group = groups_.size();
    if (const auto includes = document.find("include")) {
      for (const auto& item : includes->one_or_more()) include(item, path.parent_path());
    }
    if (const auto groups = document.find("groups")) {
      for (const auto& group : groups->list()) groups_.push_back(read_group(group));
    }
    if (const auto ranges = document.find("ranges")) ranges_.push_back(read_ranges(*ranges));
    if (const auto fit = document.find("fit")) {
      if (fit->text() != "groups" && fit->text() != "kernel")
        fit->fail(unknown("value", fit->text(), {"groups", "kernel"}));
      covers_kernel_ = covers_kernel_ || fit->text() == "kernel";
      for (auto i = first_group; i < groups_.size(); ++i) groups_[i].fitted = true;
    }
    finished_[identity] = true;
    return document;
  }

  void include(const Field& item, const Path& folder) {
    constexpr std::size_t max_files = 64;
    const auto name = item.text();
    item.blame([&] {
      const auto path = locate(name, folder);
      std::error_code ignored;
      const auto known = finished_.find(std::filesystem::weakly_canonical(path, ignored));
      if (known != finished_.end() && !known->second) throw BadInput("'{}' includes itself", name);
      if (finished_.size() >= max_files) throw BadInput("the limit is {} files", max_files);
      if (known == finished_.end()) read_document(path);
    });
  }

  // The one case, an earlier group, or the operator at its defaults.
  Group origin_of(const Field& field) const {
    if (const auto id = field.find("case")) {
      field.allow_only({"name", "case", "checks", "on_cpu"});
      const auto text = id->text();
      return {.base = id->blame([&] { return Case::parse(text); }), .cover = Group::every_case};
    }
    field.allow_only({"name", "operator", "like", "case", "checks", "axes", "exclude", "cover",
                      "cases", "max_bytes", "max_flops", "on_cpu"});
    if (const auto like = field.find("like")) {
      if (field.find("operator")) field.fail("give `operator` or `like`, not both");
      std::vector<std::string> names;
      for (const auto& group : std::views::reverse(groups_)) {
        if (group.name == like->text()) return group;
        names.push_back(group.name);
      }
      like->fail(unknown("earlier group", like->text(), names));
    }
    const auto op = field.at("operator");
    const auto name = op.text();
    return {.base = op.blame([&] { return Case(Operators::find(name)); })};
  }

  Group read_group(const Field& field) const {
    Group group = origin_of(field);
    const auto name = field.find("name");
    group.name = name ? name->text() : group.base.op().name();
    group.place = field.place();
    if (const auto checks = field.find("checks")) group.checks = read_checks(*checks);
    if (const auto axes = field.find("axes")) read_factors(*axes, group);
    if (const auto rules = field.find("exclude")) {
      group.exclusions = read_exclusions(*rules, group.base);
    }
    if (const auto cover = field.find("cover")) group.cover = read_cover(*cover);
    if (const auto cases = field.find("cases")) group.least_cases = cases->integer(0);
    if (const auto bytes = field.find("max_bytes")) group.max_bytes = bytes->real(1);
    if (const auto flops = field.find("max_flops")) group.max_flops = flops->real(1);
    if (const auto share = field.find("on_cpu")) group.cpu_share = share->real(0, 1);
    return group;
  }

  std::vector<Group> groups_;
  std::vector<Ranges> ranges_;
  std::map<Path, bool> finished_;
  std::uint64_t hash_ = 0;
  bool covers_kernel_ = false;
};

void enforce_limits(const std::vector<Group>& groups) {
  double cases = 0;
  for (const auto& group : groups) {
    cases += group.planned_cases();
    if (cases > max_suite_cases) {
      throw BadInput(
          "{}: this makes at least {:.0f} cases, and the limit is {}; lower `cover` or `cases`",
          group.place, cases, max_suite_cases);
    }
    if (group.planned_tuples() > max_group_tuples) {
      throw BadInput("{}: {:.0f} combinations to cover, and the limit is {}; lower `cover`",
                     group.place, group.planned_tuples(), max_group_tuples);
    }
  }
}

}  // namespace

SuiteFile read_suite_file(const std::string& name_or_path, const Workload& workload,
                          const std::vector<std::string>& operators) {
  auto file = SuiteReader().read(name_or_path, workload);
  if (file.suite.covers_kernel || (is_stock(name_or_path) && workload.layers.empty())) {
    add_own_groups(file.groups, operators, file.suite.covers_kernel);
  }
  adapt(file.groups, workload);
  enforce_limits(file.groups);
  return file;
}

}  // namespace kvgate::harness
