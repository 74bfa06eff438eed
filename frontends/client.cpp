#include "kvgate/client.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <map>
#include <set>
#include <system_error>

#include "harness/core/files.hpp"
#include "harness/core/json.hpp"
#include "harness/core/scope_exit.hpp"

namespace kvgate::client {
namespace {

using harness::Json;
using harness::Path;

// Each is an argument of its own, and a command line has a limit.
constexpr std::size_t max_filters = 2000;

// Says whether it exited with 0.
bool run_program(std::vector<std::string> words, const Path& output) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](auto& word) { return word.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output.c_str(), O_WRONLY | O_CREAT,
                                   0600);
  pid_t child = 0;
  const int error = posix_spawn(&child, pointers[0], &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), words[0]);
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status == 0;
}

// With `dry_run`, the jobs that the command prints; otherwise its results.
Json ask(Command command, const Request& request, const std::vector<std::string>& filters,
         bool dry_run) {
  auto folder = (std::filesystem::temp_directory_path() / "kvgate-XXXXXX").string();
  if (mkdtemp(folder.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(), folder);
  }
  const harness::ScopeExit remove([&] {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  });
  const Path printed = folder + "/printed";
  const Path results = folder + "/results.json";

  std::vector<std::string> words{harness::prefix_folder() / "bin/kvgate",
                                 command == Command::check ? "check" : "bench", request.suite};
  if (!request.kernel.empty()) words.push_back("--kernel=" + request.kernel);
  if (!request.device.empty()) words.push_back("--device=" + request.device);
  words.insert(words.end(), request.flags.begin(), request.flags.end());
  for (const auto& filter : filters) words.push_back("--filter=" + filter);
  words.push_back(dry_run ? "--dry-run" : "--out=" + results.string());
  const bool passed = run_program(words, printed);

  auto answer = Json::parse(std::ifstream(dry_run ? printed : results), nullptr, false);
  if (answer.is_discarded() || (dry_run && !passed))
    throw std::runtime_error("kvgate could not run all of " + request.suite);
  return answer;
}

std::string message_of(const Json& record) {
  if (!record.contains("finding")) {
    return record.at("verdict").get<std::string>() + ": " + record.value("reason", "");
  }
  const auto& finding = record["finding"];
  auto message = finding.value("message", "") + " (" + record.value("check", "") + " check)";
  if (finding.contains("again")) message += "\nagain: " + finding.value("again", "");
  return message;
}

}  // namespace

Request parse_flags(int* argc, char** argv, Request defaults) {
  const std::map<std::string, std::string*> fields{{"--kvgate_suite", &defaults.suite},
                                                   {"--kvgate_kernel", &defaults.kernel},
                                                   {"--kvgate_device", &defaults.device}};
  int kept = 1;
  for (int i = 1; i < *argc; ++i) {
    const std::string word = argv[i];
    const auto equals = word.find('=');
    const auto name = word.substr(0, equals);
    if (!name.starts_with("--kvgate")) {
      argv[kept++] = argv[i];
    } else if (equals != std::string::npos && fields.contains(name)) {
      *fields.at(name) = word.substr(equals + 1);
    } else if (equals != std::string::npos && name == "--kvgate_flag") {
      defaults.flags.push_back(word.substr(equals + 1));
    } else {
      throw std::runtime_error(word + ": expected --kvgate_suite=, --kvgate_kernel=, " +
                               "--kvgate_device= or --kvgate_flag=, with a value");
    }
  }
  argv[kept] = nullptr;
  *argc = kept;
  return defaults;
}

std::vector<Case> list_cases(Command command, const Request& request) {
  std::vector<Case> cases;
  std::set<std::string> seen;
  for (const auto& job : ask(command, request, {}, true)) {
    Case c{job.at("case"), job.at("operator"), job.at("name")};
    if (seen.insert(c.id).second) cases.push_back(std::move(c));
  }
  if (cases.empty()) throw std::runtime_error("no case of " + request.suite + " suits the kernel");
  return cases;
}

std::vector<Record> run_cases(Command command, const Request& request,
                              const std::vector<std::string>& ids) {
  const auto results =
      ask(command, request, ids.size() <= max_filters ? ids : std::vector<std::string>(), false);
  std::vector<Record> records;
  // Of the whole suite, so the first case answers for it.
  for (const std::string sentence :
       ids.empty() ? results.value("unchecked", Json::array()) : Json::array()) {
    records.push_back(
        {results.at("results").at(0).at("case"), "not_run", "not checked: " + sentence});
  }
  for (const auto& record : results.at("results")) {
    records.push_back({record.at("case"), record.at("verdict"), message_of(record)});
    if (!record.contains("timing")) continue;
    const auto& timing = record["timing"];
    records.back().timing = Timing{timing.at("median_us"), timing.at("floor_us"),
                                   timing.at("bytes"), timing.at("flops")};
  }
  return records;
}

std::string this_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace kvgate::client
