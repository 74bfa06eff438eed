// What kvgate does on machines that its tests do not have.
#include "harness/devices/gpu_choice.hpp"

#include <gmock/gmock.h>

#include "harness/core/error.hpp"
#include "harness/devices/cuda_facts.hpp"

namespace kvgate::harness {
namespace {

using testing::ElementsAre;

TEST(GpuChoice, KeepsToOneModel) {
  EXPECT_THAT(choose_gpus({"H100", "T400", "H100"}, [](int) {}), ElementsAre(0, 2));
}

TEST(GpuChoice, PassesOverADeadOrBusyFirstGpu) {
  const auto open = [](int ordinal) {
    if (ordinal == 0) throw HardwareFault("uncorrectable ECC error");
    if (ordinal == 1) throw CannotRun("busy or unavailable");
  };
  EXPECT_THAT(choose_gpus({"", "H100", "H100", "H100"}, open), ElementsAre(2, 3));
  EXPECT_THAT([&] { choose_gpus({"H100", "H100"}, open); },
              testing::ThrowsMessage<CannotRun>(testing::HasSubstr("cuda:0 cannot be used")));
}

TEST(CudaErrors, OnlyThoseThatSpoilTheContextLoseTheDevice) {
  for (const int error : {226, 700, 710, 715, 719, 721}) EXPECT_EQ(loss_of(error), Loss::by_kernel);
  for (const int error : {214, 220}) EXPECT_EQ(loss_of(error), Loss::by_hardware);
  // Out of memory, too many resources for a launch, and peer access that is on already.
  for (const int error : {2, 701, 704}) EXPECT_EQ(loss_of(error), Loss::none);
}

TEST(ToolkitFolders, AreNeverRelative) {
  setenv("KVGATE_LIBRARY_PATH", ":/wheels/cu13/lib:lib", 1);
  setenv("CONDA_PREFIX", "/conda", 1);
  const auto folders = toolkit_folders();
  EXPECT_EQ(folders.front(), "/wheels/cu13/lib");
  EXPECT_THAT(folders, testing::Contains("/conda/lib"));
  EXPECT_THAT(folders, testing::Each(testing::Property(&Path::is_absolute, true)));
}

}  // namespace
}  // namespace kvgate::harness
