#include "harness/results/journal.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "harness/core/error.hpp"
#include "harness/core/fingerprint.hpp"
#include "harness/core/json.hpp"
#include "harness/core/scope_exit.hpp"
#include "harness/results/serialise.hpp"

namespace kvgate::harness {
namespace {

constexpr std::uintmax_t max_results_bytes = 1U << 30;

// A last line that was cut short is left out.
void for_each_line(std::FILE* file, const std::function<void(const Json&)>& visit) {
  char* line = nullptr;
  std::size_t capacity = 0;
  const ScopeExit release([&] { std::free(line), std::fseek(file, 0, SEEK_END); });
  if (std::fseek(file, 0, SEEK_SET) != 0) {
    throw CannotRun("cannot read the journal: {}", std::strerror(errno));
  }
  for (ssize_t length = 0; (length = getline(&line, &capacity, file)) > 0;) {
    const auto json = Json::parse(line, line + length, nullptr, false);
    if (!json.is_discarded()) visit(json);
  }
}

// As the journal's lines: the records of one kernel on one case follow each other.
std::vector<Json> read_lines_of_results(const Path& path) {
  std::vector<Json> lines{read_json(path, max_results_bytes)};
  if (!lines.front().contains("results")) return lines;
  if (lines.front().contains("error") && lines.front()["results"].empty()) return {};
  const auto results = std::exchange(lines.front()["results"], Json());
  for (const auto& record : results) {
    const auto same = [&](const char* key) { return lines.back()[0].at(key) == record.at(key); };
    if (lines.size() == 1 || !same("case") || !same("kernel")) lines.push_back(Json::array());
    lines.back().push_back(record);
  }
  return lines;
}

std::vector<Record> read_records(const Json& line) {
  std::vector<Record> records;
  for (const auto& record : line) records.push_back(read_record(record));
  return records;
}

// A check that a kernel's own fault kept from running would fare no better a second time.
bool finished(const std::vector<Record>& records) {
  return std::ranges::count(records, Verdict::not_run, &Record::verdict) == 0 ||
         std::ranges::any_of(records,
                             [](const auto& record) { return record.finding.has_value(); });
}

// The fingerprints that a line holds: the header's, or those that go with its first record.
Json sources_in(const Json& line) {
  const Json& holder = line.is_array() && !line.empty() ? line.front() : line;
  return holder.is_object() ? holder.value("sources", Json::object()) : Json::object();
}

// Throws BadInput if code that ran has since changed.
Json unchanged_sources(const std::vector<Json>& lines) {
  auto all = Json::object();
  for (const auto& line : lines) all.update(sources_in(line));
  for (const auto& [path, print] : all.items()) {
    if (fingerprint(path) != print.get<std::string>()) throw BadInput("{} has changed since", path);
  }
  return all;
}

Json summary_of(const Tally& tally) {
  Json summary;
  for (std::size_t verdict = 0; verdict < verdict_names.size(); ++verdict) {
    summary[verdict_names.at(verdict)] = tally.count(static_cast<Verdict>(verdict));
  }
  return summary;
}

Json as_json(const FindingGroup& group) {
  auto shared = Json::object();
  for (const auto& [axis, value] : group.shared) shared[axis] = value;
  const auto& example = group.example;
  return {{"kernel", example.kernel},
          {"operator", example.op()},
          {"case", example.case_id},
          {"check", example.check},
          {"cases", group.cases},
          {"shared", shared},
          {"finding", harness::as_json(example)["finding"]}};
}

}  // namespace

Journal::Journal(Path out, const RunHeader& header, bool resume,
                 const std::function<bool(const Record&)>& wanted)
    : out_(std::move(out)), header_(dump(harness::as_json(header))) {
  if (resume && out_.empty()) throw BadInput("--resume needs the --out of the run to go on with");
  open();
  if (resume) {
    try {
      take_over_earlier_run(wanted);
      return;
    } catch (...) {
      if (std::ftell(file_.get()) == 0) discard();
      throw;
    }
  }
  set_aside();
  if (ftruncate(fileno(file_.get()), 0) == 0) write_line(header_);
}

void Journal::set_aside() {
  bool has_records = false;
  for_each_line(file_.get(),
                [&](const Json& line) { has_records = has_records || line.is_array(); });
  if (!has_records) return;
  Path aside;
  for (int number = 1; aside.empty() || exists(aside); ++number)
    aside = fmt::format("{}.{}", path_.string(), number);
  std::filesystem::rename(path_, aside);
  fmt::print(stderr,
             "kvgate: the journal of an unfinished run is now {}; to go on with it, rename it back "
             "and give --resume\n",
             aside.string());
  open();
}

void Journal::open() {
  std::error_code ignored;

  // A device or a pipe has no place beside it for a journal.
  if (!out_.empty() && !is_other(out_, ignored)) {
    path_ = out_.string() + ".journal";
    create_directories(path_.parent_path(), ignored);
  }
  file_.reset(path_.empty() ? std::tmpfile() : std::fopen(path_.c_str(), "a+be"));
  if (!file_) throw BadInput("cannot write {}: {}", out_.string(), std::strerror(errno));
  if (flock(fileno(file_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw BadInput("another kvgate is writing {}; give each run its own --out", out_.string());
  }
}

void Journal::take_over_earlier_run(const std::function<bool(const Record&)>& wanted) {
  std::vector<Json> lines;
  for_each_line(file_.get(), [&](const Json& line) { lines.push_back(line); });
  std::string kept;
  try {
    if (lines.empty() && is_regular_file(out_)) lines = read_lines_of_results(out_);
    const auto why = lines.empty() ? "" : why_different(lines.front(), Json::parse(header_));
    if (!why.empty()) throw BadInput("{}", why);
    auto header = Json::parse(header_);
    header["sources"] = unchanged_sources(lines);
    header["sources"].get_to(sources_);
    kept = dump(header);
    for (const auto& line : lines) {
      const auto records = line.is_array() ? read_records(line) : std::vector<Record>();
      if (!records.empty() && finished(records) && std::ranges::all_of(records, wanted))
        kept += '\n' + dump(line);
    }
  } catch (const std::exception& error) {
    throw BadInput("cannot resume from {}: {}", out_.string(), error.what());
  }
  if (path_.empty()) return write_line(kept);
  write_file(path_, kept + '\n');
  open();
}

void Journal::write_line(const std::string& line) {
  std::fwrite(line.data(), 1, line.size(), file_.get());
  if (std::fputc('\n', file_.get()) == EOF || std::fflush(file_.get()) != 0) {
    throw CannotRun("cannot write {}: {}", path_.string(), std::strerror(errno));
  }
}

void Journal::append(const std::vector<Record>& records) {
  auto sources = Json::object();
  for (const auto& path : path_.empty() ? std::vector<std::string>() : take_new_sources()) {
    if (const auto print = fingerprint(path); !print.empty())
      sources[path] = sources_[path] = print;
  }

  auto line = Json::array();
  for (const auto& record : records) line.push_back(harness::as_json(record));
  if (!sources.empty()) line.at(0)["sources"] = sources;
  write_line(dump(line));
}

void Journal::for_each(const Visit& visit) const {
  for_each_line(file_.get(), [&](const Json& line) {
    if (line.is_array()) visit(read_records(line));
  });
}

void Journal::publish(const Tally& tally, const Ending& ending) {
  if (out_.empty()) return;
  auto document = Json::parse(header_);
  document["seconds"] = ending.seconds;
  document["complete"] = ending.complete;
  if (!ending.readings.empty())
    document["environment"]["readings"] = harness::as_json(ending.readings);
  if (!ending.error.empty()) document["error"] = ending.error;
  document["summary"] = summary_of(tally);
  if (!tally.unchecked().empty()) document["unchecked"] = tally.unchecked();
  if (!ending.steps.empty()) document["steps"] = Json::parse(ending.steps);
  document["sources"] = sources_;
  document["findings"] = Json::array();
  for (const auto& group : tally.findings()) document["findings"].push_back(as_json(group));

  // The records go straight from the journal, one a line, in place of the closing brace.
  const auto head = dump(document, 1);
  stream_file(out_, [&](const Put& put) {
    put(std::string_view(head).substr(0, head.size() - 2));
    put(",\n \"results\": [");
    const char* separator = "\n  ";
    for_each_line(file_.get(), [&](const Json& line) {
      if (!line.is_array()) return;
      for (auto record : line) {
        record.erase("sources");
        put(std::exchange(separator, ",\n  ") + dump(record));
      }
    });
    put("\n ]\n}\n");
  });
  discard();
}

void Journal::discard() {
  if (!path_.empty()) unlink(path_.c_str());
}

std::optional<Index> earlier_draw(const Path& out) try {
  std::string line;
  const bool journalled = !!std::getline(std::ifstream(out.string() + ".journal"), line);
  const Json header = journalled ? Json::parse(line) : Json::parse(std::ifstream(out));
  for (const auto& suite : header.at("suites")) {
    if (suite.contains("draw")) return suite["draw"].get<Index>();
  }
  return std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;  // The journal says what is wrong with it.
}

void write_error_results(const Path& out, const RunHeader& header, const std::string& error,
                         bool keep) {
  if (const Path journal = out.string() + ".journal"; keep && !exists(journal)) {
    std::string lines;
    for (const auto& line : read_lines_of_results(out)) lines += dump(line) + '\n';
    write_file(journal, lines);
  }
  auto document = as_json(header);
  document.update({{"complete", false},
                   {"error", error},
                   {"summary", summary_of({})},
                   {"results", Json::array()}});
  write_file(out, dump(document, 1) + '\n');
}

}  // namespace kvgate::harness
