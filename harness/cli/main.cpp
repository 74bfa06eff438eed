// The kvgate command: reads the flags of a subcommand and runs it.
#include <CLI/CLI.hpp>

#include "harness/cli/command.hpp"
#include "harness/cli/console.hpp"
#include "harness/core/descendants.hpp"
#include "harness/core/interrupt.hpp"
#include "harness/core/scope_exit.hpp"
#include "harness/core/version.hpp"

namespace kvgate::harness {
namespace {

constexpr int exit_interrupted = 130;

// The Python package's entry point runs these itself.
const Pairs python_commands{
    {"compare", "Compare two results files"},
    {"dashboard", "Build a static site from a history of results"},
    {"export", "Convert results for other tools"},
    {"fleet", "Qualify many nodes, and find the outliers"},
    {"history", "Keep and analyse a folder of results"},
    {"init", "Try a Python function, and write its kvgate.toml"},
    {"mutate", "Make small changes to a right kernel, and count those that a suite catches"},
    {"qualify", "Qualify this machine's GPUs"},
    {"repro", "Write a failing case as one script for a bug report"},
};

template <class Number>
Number read_number(const Flag& flag, const std::string& text) {
  const auto number = [&]() -> std::optional<Number> {
    if constexpr (std::is_integral_v<Number>) return parse_integer(text);
    return parse_real(text);
  }();
  if (number && *number >= flag.least && *number <= flag.most) return *number;
  throw BadInput("{}: expected a {}number from {:g} to {:g}, got '{}'", flag.name,
                 std::is_integral_v<Number> ? "whole " : "", flag.least, flag.most, text);
}

void add_flag(CLI::App& app, const Flag& flag) {
  if (auto* const* on = std::get_if<bool*>(&flag.target)) {
    app.add_flag(flag.name, **on, flag.help);
    return;
  }
  if (auto* const* list = std::get_if<std::vector<std::string>*>(&flag.target)) {
    auto* option = app.add_option(flag.name, **list, flag.help)->type_name(flag.value_name);
    option->allow_extra_args(!flag.name.starts_with('-'));
    return;
  }
  const auto store = [flag](const std::string& text) {
    const auto& target = flag.target;
    if (auto* const* word = std::get_if<std::string*>(&target)) **word = text;
    if (auto* const* real = std::get_if<double*>(&target)) **real = read_number<double>(flag, text);
    if (auto* const* whole = std::get_if<Index*>(&target)) **whole = read_number<Index>(flag, text);
    if (auto* const* maybe = std::get_if<std::optional<Index>*>(&target)) {
      **maybe = read_number<Index>(flag, text);
    }
  };
  app.add_option_function<std::string>(flag.name, store, flag.help)->type_name(flag.value_name);
}

void print_usage(std::FILE* to) {
  fmt::print(to,
             "kvgate checks and times LLM decode kernels.\n\nUsage: kvgate COMMAND [--help]\n\n");
  for (const auto& name : Commands::names()) {
    fmt::print(to, "  {:<11}{}\n", name, Commands::find(name).help);
  }
  for (const auto& [name, help] : python_commands) fmt::print(to, "  {:<11}{}\n", name, help);
  fmt::print(to, "\nExit status: 0 passed, 1 a finding, 2 bad input, 3 something could not run.\n");
}

const Command& find_command(const std::string& word) {
  auto names = Commands::names();
  if (std::ranges::count(names, word) > 0) return Commands::find(word);
  for (const auto& [name, help] : python_commands) {
    if (name == word) throw CannotRun("`kvgate {}` needs the Python package: pip install it", word);
    names.push_back(name);
  }
  throw BadInput("{}", unknown("command", word, names));
}

int run_command(const Command& command, std::vector<std::string> arguments) {
  const auto invocation = command.invoke();
  CLI::App app(command.help, "kvgate " + command.name());
  app.allow_extras();
  std::vector<std::string> names{"--help"};
  for (const auto& flag : invocation->flags()) {
    add_flag(app, flag);
    if (flag.name.starts_with('-')) names.push_back(flag.name);
  }
  try {
    std::ranges::reverse(arguments);
    app.parse(arguments);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    throw BadInput("{}", error.what());
  }
  for (const auto& extra : app.remaining()) {
    if (!extra.starts_with('-')) throw BadInput("one argument too many: '{}'", extra);
    if (extra != "--")
      throw BadInput("{}", unknown("flag", extra.substr(0, extra.find('=')), names));
  }
  catch_interrupts();
  return invocation->run();
}

int run(const std::vector<std::string>& words) {
  if (words.empty() || words[0] == "--help" || words[0] == "-h" || words[0] == "help") {
    print_usage(words.empty() ? stderr : stdout);
    return words.empty() ? exit_bad_input : exit_passed;
  }
  if (words[0] == "--version") {
    fmt::print("kvgate {}\n", std::get<std::string>(build_facts().at("version")));
    return exit_passed;
  }
  return run_command(find_command(words[0]), {words.begin() + 1, words.end()});
}

int fail(const std::exception& error, int status) {
  std::fflush(stdout);
  std::fprintf(stderr, "kvgate: %s\n", printable(error.what(), true).c_str());
  return status;
}

}  // namespace
}  // namespace kvgate::harness

int main(int argc, char** argv) {
  using namespace kvgate::harness;
  // Lines must keep their order beside those of standard error, in a CI log too.
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
  const Descendants descendants;
  const ScopeExit leave_nothing_running([&] { descendants.kill(); });
  try {
    return run({argv + 1, argv + argc});
  } catch (const BadInput& error) {
    return fail(error, exit_bad_input);
  } catch (const Interrupted& error) {
    return fail(error, exit_interrupted);
  } catch (const std::exception& error) {
    return fail(error, exit_not_run);
  }
}
