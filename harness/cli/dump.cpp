#include "harness/cli/command.hpp"
#include "harness/cli/console.hpp"
#include "harness/suites/inputs/dumps/replay.hpp"

namespace kvgate::harness {
namespace {

class DumpCommand : public Invocation {
 public:
  Flags flags() override {
    return {{"case", "CASE-ID", "As a finding prints it", &id_},
            {"--out", "FILE.safetensors", "Where its inputs go", &out_}};
  }

  int run() override {
    if (id_.empty() || out_.empty()) {
      throw BadInput("name a case and a file: kvgate dump CASE-ID --out FILE.safetensors");
    }
    export_case(Case::parse(id_), out_);
    fmt::print("again:  kvgate replay {}\n", printable(shell_quote(out_)));
    return exit_passed;
  }

 private:
  std::string id_;
  std::string out_;
};

const bool dump_added =
    add_command<DumpCommand>("dump", "Write a case's inputs as a safetensors file");

}  // namespace
}  // namespace kvgate::harness
