#include "harness/cli/command.hpp"
#include "harness/cli/console.hpp"
#include "harness/runner/run_targets.hpp"
#include "harness/suites/inputs/dumps/replay.hpp"

namespace kvgate::harness {
namespace {

class DumpCommand : public Invocation {
 public:
  Flags flags() override {
    return {{"case", "CASE-ID", "As a finding prints it", &id_},
            {"--out", "FILE.safetensors", "Where its inputs go", &out_},
            {"--operator", "FILE", "Operators of your own; repeatable", &operators_}};
  }

  int run() override {
    if (id_.empty() || out_.empty()) {
      throw BadInput("name a case and a file: kvgate dump CASE-ID --out FILE.safetensors");
    }
    load_operators(operators_);
    const Case c = Case::parse(id_);
    claim_output("--out", out_);
    export_case(c, out_);
    fmt::print("again:  kvgate replay {}\n", printable(shell_quote(out_)));
    return exit_passed;
  }

 private:
  std::string id_;
  std::string out_;
  std::vector<std::string> operators_;
};

const bool dump_added =
    add_command<DumpCommand>("dump", "Write a case's inputs as a safetensors file");

}  // namespace
}  // namespace kvgate::harness
