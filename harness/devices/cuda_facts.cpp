#include "harness/devices/cuda_facts.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

Loss loss_of(int cuda_error) {
  // By number, since older toolkits lack some of the names.
  constexpr std::array by_hardware{214 /* ECC */, 220 /* NVLink */, 810 /* MPS ended the client */};
  constexpr std::array by_kernel{226 /* contained */,
                                 700 /* illegal address */,
                                 702 /* timeout */,
                                 710 /* assert */,
                                 714 /* stack */,
                                 715 /* illegal instruction */,
                                 716 /* misaligned */,
                                 717 /* address space */,
                                 718 /* invalid PC */,
                                 719 /* launch failure */,
                                 721 /* tensor memory leak */,
                                 999 /* unknown */};
  if (std::ranges::count(by_hardware, cuda_error) > 0) return Loss::by_hardware;
  return std::ranges::count(by_kernel, cuda_error) > 0 ? Loss::by_kernel : Loss::none;
}

std::vector<Path> toolkit_folders() {
  const auto listed = split(environment_variable("KVGATE_LIBRARY_PATH"), ':');
  std::vector<Path> folders(listed.begin(), listed.end());
  for (const Path root : {environment_variable("CUDA_HOME"), environment_variable("CUDA_PATH"),
                          environment_variable("CONDA_PREFIX"), std::string("/usr/local/cuda")}) {
    for (const char* folder : {"lib64", "lib", "extras/CUPTI/lib64"})
      folders.push_back(root / folder);
  }
  // A relative one would be the current folder, which may hold anyone's library.
  std::erase_if(folders, [](const Path& folder) { return folder.is_relative(); });
  return folders;
}

std::optional<Path> toolkit_program(const std::string& name) {
  auto folders = split(environment_variable("PATH"), ':');
  if (const auto home = environment_variable("CUDA_HOME"); !home.empty())
    folders.push_back(home + "/bin");
  folders.emplace_back("/usr/local/cuda/bin");
  for (const auto& folder : folders) {
    auto program = Path(folder) / name;
    if (!folder.empty() && access(program.c_str(), X_OK) == 0) return program;
  }
  return std::nullopt;
}

}  // namespace kvgate::harness
