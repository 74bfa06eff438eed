#include "harness/results/known/known_failures.hpp"

#include <algorithm>
#include <array>

#include "harness/core/field.hpp"
#include "harness/core/json.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

const std::string list_key = "known_failures";

constexpr std::array<std::pair<const char*, Patterns KnownFailure::*>, 6> pattern_keys{
    {{"kernel", &KnownFailure::kernels},
     {"device", &KnownFailure::devices},
     {"check", &KnownFailure::checks},
     {"kind", &KnownFailure::kinds},
     {"cause", &KnownFailure::causes},
     {"case", &KnownFailure::cases}}};

KnownFailure read_entry(const Field& field) {
  field.allow_only({"case", "kernel", "device", "check", "kind", "cause", "reason", "link"});
  KnownFailure entry{.reason = field.at("reason").text()};
  if (entry.reason.empty()) field.at("reason").fail("say why the failure is accepted");
  if (const auto link = field.find("link")) entry.link = link->text();
  for (const auto& [key, member] : pattern_keys) {
    const auto given = field.find(key);
    if (!given) continue;
    for (const auto& pattern : given->one_or_more()) (entry.*member).add(pattern.text());
  }
  if (entry.cases.all().empty()) field.fail("expected a `case`: an id, a glob, or a list of them");
  return entry;
}

}  // namespace

void Patterns::add(const std::string& pattern) {
  const bool wild = pattern.find_first_of("*?[") != std::string::npos;
  if (all_.insert(pattern).second && wild) wild_.push_back(pattern);
}

bool Patterns::match(const std::string& text) const {
  return all_.empty() || name(text) ||
         std::ranges::any_of(wild_, [&](const auto& glob) { return matches_glob(glob, text); });
}

bool KnownFailure::covers(const Record& record) const {
  return kernels.match(record.kernel) && devices.match(record.device) &&
         checks.match(record.check) && cases.match(record.case_id);
}

bool KnownFailure::explains(const Record& record) const {
  return record.finding && kinds.match(record.finding->kind) &&
         causes.match(record.finding->cause) && covers(record);
}

std::vector<KnownFailure> read_known_failures(const Path& path) {
  const auto file = Field::read(path);
  file.allow_only({list_key});
  std::vector<KnownFailure> entries;
  for (const auto& field : file.at(list_key).list()) entries.push_back(read_entry(field));
  return entries;
}

void add_known_failures(const Path& path, const std::vector<KnownFailure>& entries) {
  const auto text =
      exists(path) ? read_text(path, 1U << 24) : fmt::format("{{\"{}\": []}}\n", list_key);
  const auto before = parse_json(text, path.string()).at(list_key).size();
  std::string added;
  for (const auto& entry : entries) {
    Json json{{"reason", entry.reason}, {"link", entry.link}};
    for (const auto& [key, member] : pattern_keys) {
      const auto& patterns = (entry.*member).all();
      if (!patterns.empty())
        json[key] = patterns.size() == 1 ? Json(*patterns.begin()) : Json(patterns);
    }
    added += (added.empty() && before == 0 ? "\n" : ",\n") + dump(json, 2);
  }
  // A bracket or a line's end may lie in a comment, so the right place is the one that reads back.
  for (auto end = text.rfind(']'); end != std::string::npos && end > 0;
       end = text.rfind(']', end - 1)) {
    for (const auto at : {text.find_last_not_of(" \t\r\n", end - 1) + 1, end}) {
      const auto longer = text.substr(0, at) + added + text.substr(at);
      const auto json = Json::parse(longer, nullptr, false, true);
      if (json.is_object() && json.at(list_key).size() == before + entries.size())
        return write_file(path, longer);
    }
  }
  throw BadInput("{}: its list has no end to add to", path.string());
}

const KnownFailure* explanation_of(const Record& record, const std::vector<KnownFailure>& entries) {
  const auto found =
      std::ranges::find_if(entries, [&](const auto& entry) { return entry.explains(record); });
  return found == entries.end() ? nullptr : &*found;
}

}  // namespace kvgate::harness
