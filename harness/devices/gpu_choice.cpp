#include "harness/devices/gpu_choice.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include "harness/core/error.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

bool has_gpu_node() {
  std::error_code ignored;
  return std::ranges::any_of(
      std::filesystem::directory_iterator("/dev", ignored),
      [](const auto& entry) { return matches_glob("nvidia[0-9]*", entry.path().filename()); });
}

}  // namespace

void throw_no_gpu(const std::string& why, bool driver_finds_none) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  // Slurm writes NoDevFiles for a job that has no GPU.
  const bool hidden = visible != nullptr && (*visible == '\0' || *visible == '-' ||
                                             std::string_view(visible) == "NoDevFiles");
  if (hidden || (driver_finds_none && !has_gpu_node())) throw NoDevice("{}", why);
  throw CannotRun("{}; to check on the processor, give --device cpu", why);
}

std::vector<int> choose_gpus(const std::vector<std::string>& models,
                             const std::function<void(int)>& open) {
  std::vector<int> chosen;
  std::string trouble;
  for (int ordinal = 0; ordinal < std::ssize(models); ++ordinal) {
    try {
      if (chosen.empty()) open(ordinal);
      if (chosen.empty() || models[ordinal] == models[chosen.front()]) chosen.push_back(ordinal);
    } catch (const std::runtime_error& error) {
      if (trouble.empty())
        trouble = fmt::format("cuda:{} cannot be used: {}", ordinal, error.what());
    }
  }
  if (chosen.empty()) throw CannotRun("{}", trouble);
  if (!trouble.empty()) fmt::print(stderr, "kvgate: {}; using cuda:{}\n", trouble, chosen.front());
  return chosen;
}

}  // namespace kvgate::harness
