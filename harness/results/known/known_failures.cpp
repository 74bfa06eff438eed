#include "harness/results/known/known_failures.hpp"

#include <algorithm>
#include <array>

#include "harness/core/field.hpp"
#include "harness/core/json.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

const std::string list_key = "known_failures";

constexpr std::array<std::pair<const char*, Patterns KnownFailure::*>, 5> pattern_keys{
    {{"kernel", &KnownFailure::kernels},
     {"device", &KnownFailure::devices},
     {"check", &KnownFailure::checks},
     {"kind", &KnownFailure::kinds},
     {"case", &KnownFailure::cases}}};

KnownFailure read_entry(const Field& field) {
  field.allow_only({"case", "kernel", "device", "check", "kind", "reason", "link"});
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
  return record.finding && kinds.match(record.finding->kind) && covers(record);
}

std::vector<KnownFailure> read_known_failures(const Path& path) {
  const auto file = Field::read(path);
  file.allow_only({list_key});
  std::vector<KnownFailure> entries;
  for (const auto& field : file.at(list_key).list()) entries.push_back(read_entry(field));
  return entries;
}

void write_known_failures(const Path& path, const std::vector<KnownFailure>& entries) {
  auto list = Json::array();
  for (const auto& entry : entries) {
    Json json{{"reason", entry.reason}, {"link", entry.link}};
    for (const auto& [key, member] : pattern_keys) {
      const auto& patterns = (entry.*member).all();
      if (!patterns.empty())
        json[key] = patterns.size() == 1 ? Json(*patterns.begin()) : Json(patterns);
    }
    list.push_back(std::move(json));
  }
  write_file(path, dump({{list_key, list}}, 2) + '\n');
}

bool KnownFailures::cover(const Record& record) const {
  return std::ranges::any_of(entries_, [&](const auto& entry) { return entry.covers(record); });
}

bool KnownFailures::excuse(Record& record, bool faulted) {
  const auto entry =
      std::ranges::find_if(entries_, [&](const auto& known) { return known.explains(record); });
  if (entry == entries_.end()) return false;
  record.verdict = Verdict::known_failure;
  record.reason = entry->why();
  const std::scoped_lock lock(mutex_);
  if (faulted) faulted_.emplace(&*entry, record.kernel);
  return true;
}

bool KnownFailures::spare(Record& record) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [entry, kernel] : faulted_) {
    if (kernel != record.kernel || !entry->covers(record)) continue;
    record.verdict = Verdict::known_failure;
    record.reason = "not run, since it is known to fault: " + entry->why();
    return true;
  }
  return false;
}

}  // namespace kvgate::harness
