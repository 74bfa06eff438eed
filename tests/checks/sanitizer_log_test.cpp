#include <gmock/gmock.h>

#include "harness/core/error.hpp"
#include "harness/workers/sanitizer.hpp"

namespace kvgate::harness {
namespace {

using testing::AllOf;
using testing::HasSubstr;

const std::string title = "========= COMPUTE-SANITIZER\n";

TEST(SanitizerLog, ACleanSummaryIsNoFinding) {
  EXPECT_FALSE(read_sanitizer_log("memcheck", title + "========= ERROR SUMMARY: 0 errors\n"));
}

TEST(SanitizerLog, WarningsAloneAreNoFinding) {
  EXPECT_FALSE(read_sanitizer_log(
      "racecheck", title +
                       "========= Warning: Race reported between Write access at f()+0x10\n"
                       "=========     and Read access at f()+0x20 [8 hazards]\n"
                       "========= RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)\n"));
}

TEST(SanitizerLog, GivesTheFirstErrorAndItsPlace) {
  const auto finding = read_sanitizer_log(
      "memcheck", title +
                      "========= Invalid __shared__ read of size 4 bytes\n"
                      "=========     at decode<Tile<64>>(Params)+0x70 in decode.cu:31\n"
                      "=========     by thread (0,0,0) in block (1,0,0)\n"
                      "========= \n"
                      "========= Invalid __global__ write of size 2 bytes\n"
                      "=========     at merge(Params)+0x10\n"
                      "========= ERROR SUMMARY: 12 errors\n");
  ASSERT_TRUE(finding);
  EXPECT_EQ(finding->kind, "sanitizer");
  EXPECT_EQ(finding->cause, "memcheck: Invalid __shared__ read of size 4 bytes");
  EXPECT_THAT(finding->message, HasSubstr("decode(Params)+0x70 in decode.cu:31"));
  EXPECT_EQ(finding->details.at("errors"), Scalar(Index{12}));
}

TEST(SanitizerLog, NamesBothSidesOfARace) {
  const auto finding = read_sanitizer_log(
      "racecheck", title +
                       "========= Error: Race reported between Write access at f()+0x10\n"
                       "=========     and Read access at f()+0x20 [8 hazards]\n"
                       "========= RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)\n");
  ASSERT_TRUE(finding);
  EXPECT_THAT(finding->message, AllOf(HasSubstr("f()+0x10"), HasSubstr("f()+0x20")));
}

TEST(SanitizerLog, AToolThatDidNotWorkNeitherPassesNorFailsTheKernel) {
  EXPECT_THROW(read_sanitizer_log("memcheck", ""), CannotRun);
  EXPECT_THROW(read_sanitizer_log("memcheck", title + "========= Error: Device not supported.\n"
                                                      "========= ERROR SUMMARY: 1 error\n"),
               CannotRun);
}

}  // namespace
}  // namespace kvgate::harness
