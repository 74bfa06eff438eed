// A subcommand of kvgate. Each is one file that adds itself to Commands.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "harness/core/finding.hpp"
#include "harness/core/integers.hpp"
#include "harness/core/registry.hpp"

namespace kvgate::harness {

struct Flag {
  using Target = std::variant<bool*, std::string*, std::vector<std::string>*, Index*,
                              std::optional<Index>*, double*>;

  std::string name;  // With no dashes, a positional argument.
  std::string value_name;
  std::string help;
  Target target;
  double least = 0;  // For a number.
  double most = 1e18;
};

using Flags = std::vector<Flag>;

// The values of those that a verdict may depend on, and of the variables that say which code runs.
Facts settings_of(const Flags& flags);

// The state of one use of a command: its flags point into it.
class Invocation {
 public:
  virtual ~Invocation() = default;
  virtual Flags flags() = 0;
  // Gives the exit status. Throws BadInput, CannotRun and Interrupted.
  virtual int run() = 0;
};

struct Command {
  static constexpr const char* kind = "command";

  const std::string& name() const { return word; }

  std::string word;
  std::string help;
  std::function<std::unique_ptr<Invocation>()> invoke;
};

using Commands = Registry<Command>;

template <class Kind>
bool add_command(std::string name, std::string help) {
  return Commands::add(std::make_unique<Command>(
      Command{std::move(name), std::move(help), [] { return std::make_unique<Kind>(); }}));
}

}  // namespace kvgate::harness
