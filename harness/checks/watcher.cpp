#include "harness/checks/watcher.hpp"

#include <algorithm>

namespace kvgate::harness {
namespace {

struct GpuFamily {
  int capability;
  Index shared_kib;  // The most that a block may opt in to.
  const char* models;
};

// From the table of compute capabilities in the CUDA Programming Guide.
constexpr std::array<GpuFamily, 8> gpu_families{{{70, 96, "V100"},
                                                 {75, 64, "T4"},
                                                 {80, 163, "A100"},
                                                 {86, 99, "A10, RTX 30"},
                                                 {89, 99, "L4, L40S, RTX 40"},
                                                 {90, 227, "H100, H200"},
                                                 {100, 227, "B200"},
                                                 {120, 99, "RTX 50, RTX PRO 6000"}}};

std::string gpus_too_small(Index shared_bytes, Index oldest) {
  std::vector<std::string> models;
  for (const auto& family : gpu_families) {
    if (family.capability >= oldest && shared_bytes > family.shared_kib << 10)
      models.emplace_back(family.models);
  }
  return join(models, ", ");
}

void require_fit(const Variant& variant, const DeviceLaunch& launch) {
  const auto oldest = variant.declaration().oldest_gpu();
  const auto models = oldest ? gpus_too_small(launch.shared_bytes, *oldest) : "";
  if (models.empty()) return;
  variant.fail({"too_large_for_gpu",
                "shared memory",
                fmt::format("cannot run on {}, though it declares oldest_gpu=sm_{}: a block of {} "
                            "takes {} bytes of shared memory",
                            models, *oldest, demangled(launch.name), launch.shared_bytes),
                {{"shared_bytes", launch.shared_bytes}, {"launch", launch.name}}});
}

// A grid grows with any size, so only the axes that it uses count.
std::string path_text(const DeviceLaunch& launch) {
  constexpr Index without_opt_in = 48 << 10;
  return fmt::format("{} {} {} {} {}\n", launch.name, launch.threads, launch.grid[1] > 1,
                     launch.grid[2] > 1, launch.shared_bytes > without_opt_in);
}

}  // namespace

std::string Watcher::path_of(const Case& c) {
  Variant variant(trial_, c, Variant::Answer::own);
  Problem after;
  const auto launches = trial_.device().watch([&] { after = variant.execute(); });
  if (!launches) {
    throw NotSupported(
        "launches cannot be watched: cuda needs CUPTI, and cpu a kernel that was built with "
        "-fsanitize-coverage=trace-pc");
  }
  variant.require_pass(after);
  std::set<std::string> path;
  for (const auto& launch : *launches) {
    require_fit(variant, launch);
    path.insert(path_text(launch));
    if (launch.threads > 0) names_.insert(launch.name);
    most_shared_bytes_ = std::max(most_shared_bytes_, launch.shared_bytes);
  }
  return join({path.begin(), path.end()}, "");
}

void Watcher::report() const {
  auto& facts = trial_.notes().facts;
  if (names_.empty()) return;
  facts["launched"] = join({names_.begin(), names_.end()}, " ");
  facts["shared_bytes"] = most_shared_bytes_;
  if (auto models = gpus_too_small(most_shared_bytes_, 0); !models.empty())
    facts["too_large_for"] = models;
}

}  // namespace kvgate::harness
