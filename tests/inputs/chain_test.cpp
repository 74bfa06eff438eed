// The chain check, on the CPU kernels, one of which can be made to stop working.
#include <gmock/gmock.h>

#include "harness/core/files.hpp"
#include "harness/core/shared_library.hpp"
#include "harness/workers/service.hpp"

namespace kvgate::harness {
namespace {

decltype(kvgate_kernel::run) real_run = nullptr;
int runs_left = 0;

std::int32_t run_while_it_lasts(void* state, const kvgate_call* call, kvgate_reply* reply) {
  return runs_left-- > 0 ? real_run(state, call, reply) : KVGATE_OK;
}

Notes run_chain(const std::string& failing_op = "", int good_runs = 0) {
  const SharedLibrary file({prefix_folder() / "lib/kvgate/cpu.so"});
  if (!file) throw std::runtime_error(file.error());
  kvgate_library library = *file.find<decltype(kvgate_kernels)>("kvgate_kernels")();
  std::vector kernels(library.kernels, library.kernels + library.kernel_count);
  kvgate_kernel failing{};
  for (auto& kernel : kernels) {
    if (kernel->op != failing_op) continue;
    failing = *kernel;
    real_run = std::exchange(failing.run, run_while_it_lasts);
    runs_left = good_runs;
    kernel = &failing;
  }
  library.kernels = kernels.data();
  Service service(library, {});
  service.open({KVGATE_CPU}, "", "", "");
  const auto c =
      Case::parse("sparse_mla_decode/batch=3,len=40:5:0,tokens=2,heads=8,k=32,page=16,kv=656");
  return service.check(c, "chain", {GuardMode::canary});
}

std::string finding_of(const std::string& failing_op, int good_runs) try {
  run_chain(failing_op, good_runs);
  return "(passed)";
} catch (const Failure& failure) {
  return failure.finding.message;
}

TEST(Chain, RightKernelsPassEveryStep) {
  const auto notes = run_chain();
  EXPECT_EQ(notes.facts.at("steps"), Scalar(Index{10}));
  EXPECT_GT(notes.bound_share.value(), 0);
}

TEST(Chain, NamesTheFirstStageAndStepThatGoWrong) {
  using testing::StartsWith;
  EXPECT_THAT(finding_of("kv_append", 4),
              StartsWith("kv_append to the indexer cache, at step 3 of 10"));
  EXPECT_THAT(finding_of("kv_append", 5),
              StartsWith("kv_append to the latent cache, at step 3 of 10"));
  EXPECT_THAT(finding_of("paged_mqa_logits", 1), StartsWith("paged_mqa_logits, at step 2 of 10"));
  EXPECT_THAT(finding_of("topk", 9), StartsWith("topk, at step 10 of 10"));
  EXPECT_THAT(finding_of("sparse_mla_decode", 0), StartsWith("sparse_mla_decode, at step 1 of 10"));
}

}  // namespace
}  // namespace kvgate::harness
