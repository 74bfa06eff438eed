#include "harness/workers/sanitizer.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <exception>

#include "harness/core/error.hpp"
#include "harness/core/scope_exit.hpp"
#include "harness/core/text.hpp"
#include "harness/devices/cuda_facts.hpp"

namespace kvgate::harness {
namespace {

const std::string line_mark = "========= ";
constexpr double slowdown = 20;
constexpr std::uintmax_t max_log_bytes = 64U << 20;

Path find_sanitizer() {
  if (auto program = toolkit_program("compute-sanitizer")) return *program;
  throw CannotRun("compute-sanitizer is not on the PATH or under CUDA_HOME");
}

Path make_log() {
  auto name = (std::filesystem::temp_directory_path() / "kvgate-sanitizer-XXXXXX").string();
  const int file = mkstemp(name.data());
  if (file < 0) throw CannotRun("cannot make a file like {}", name);
  close(file);
  return name;
}

// A kernel's name can take hundreds of characters with its template arguments.
std::string without_template_arguments(std::string_view line) {
  std::string kept;
  int depth = 0;
  for (const char c : line) {
    if (c == '<') ++depth;
    if (depth == 0) kept += c;
    if (c == '>' && depth > 0) --depth;
  }
  return kept;
}

// What the tool wrote, less its mark, its title and its blank lines.
std::vector<std::string> report_lines(const std::string& log) {
  std::vector<std::string> lines;
  for (const auto& line : split(log, '\n')) {
    if (!line.starts_with(line_mark) || line.find("COMPUTE-SANITIZER") != std::string::npos)
      continue;
    const auto start = line.find_first_not_of(' ', line_mark.size());
    if (start != std::string::npos) lines.push_back(without_template_arguments(line.substr(start)));
  }
  return lines;
}

// "ERROR SUMMARY: 2 errors", or "RACECHECK SUMMARY: 3 hazards displayed (2 errors, 1 warning)".
std::optional<Index> errors_in_summary(const std::string& line) {
  if (line.find("SUMMARY: ") == std::string::npos) return std::nullopt;
  const auto end = line.find(" error");
  if (end == std::string::npos) return std::nullopt;
  const auto start = line.find_last_of(" (", end - 1) + 1;
  return parse_integer(line.substr(start, end - start));
}

void run_tool(const SanitizedRun& run, const std::string& tool, Notes& notes) {
  const auto program = find_sanitizer();
  const auto log = make_log();
  const ScopeExit remove([&] { unlink(log.c_str()); });
  auto spec = run.spec;
  spec.command.insert(spec.command.begin(), {program, "--tool", tool, "--log-file", log,
                                             "--report-api-errors", "no", "--print-limit", "20"});
  auto options = run.worker;
  options.limits.kernel_seconds *= slowdown;
  std::exception_ptr error;
  try {
    // The tools see more when nothing faults first.
    Worker worker(spec, options);
    for (const auto& c : run.cases) notes = worker.check(c, run.check, {GuardMode::canary});
  } catch (const Failure&) {
    error = std::current_exception();
  } catch (const BadInput& refusal) {
    throw CannotRun("under compute-sanitizer, {}", refusal.what());
  }
  try {
    if (auto finding = read_sanitizer_log(tool, read_file(log, max_log_bytes)))
      throw Failure(*finding);
  } catch (const CannotRun&) {
    if (!error) throw;
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace

std::optional<Finding> read_sanitizer_log(const std::string& tool, const std::string& log) {
  auto lines = report_lines(log);
  std::optional<Index> errors;
  for (const auto& line : lines) errors = errors ? errors : errors_in_summary(line);
  if (errors == 0) return std::nullopt;
  // An error of the kernel is followed by a line that says where it is.
  const auto place = std::ranges::find_if(lines, [](const std::string& line) {
    return line.starts_with("at ") || line.starts_with("and ");
  });
  if (place == lines.end() || place == lines.begin()) {
    throw CannotRun("compute-sanitizer's {} did not work: {}", tool,
                    lines.empty() ? "it wrote no log" : lines.front());
  }
  const auto& what = *std::prev(place);
  Finding finding{"sanitizer", fmt::format("{}: {}", tool, what.substr(0, what.find(" at "))),
                  fmt::format("{}: {} {}", tool, what, *place), Facts{{"tool", tool}}};
  if (errors) finding.details["errors"] = *errors;
  return finding;
}

Notes run_sanitized(const SanitizedRun& run) {
  if (run.worker.device.type != KVGATE_CUDA)
    throw CannotRun("compute-sanitizer needs --device cuda");
  Notes notes;
  for (const auto& tool : run.tools) run_tool(run, tool, notes);
  notes.facts["tools"] = join(run.tools, ",");
  return notes;
}

}  // namespace kvgate::harness
