// Files for one test, removed when it ends.
#pragma once

#include <gmock/gmock.h>
#include <unistd.h>

#include <string>

#include "harness/core/error.hpp"
#include "harness/core/files.hpp"

namespace kvgate::harness {

class WithFiles : public testing::Test {
 protected:
  ~WithFiles() override { std::filesystem::remove_all(folder); }

  Path write(const std::string& name, std::string_view content) const {
    write_file(folder / name, content);
    return folder / name;
  }

  const Path folder = Path(testing::TempDir()) / fmt::format("kvgate-test-{}", getpid());
};

// The message of the BadInput that `step` throws.
template <class Step>
std::string refusal_of(Step step) {
  try {
    step();
  } catch (const BadInput& error) {
    return error.what();
  }
  return "(accepted)";
}

}  // namespace kvgate::harness
