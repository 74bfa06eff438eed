// Offers topk.hpp to the harness.
#include "common/check_tables.hpp"
#include "common/device_guard.hpp"
#include "common/features.hpp"
#include "hopper/options.hpp"
#include "hopper/topk/topk.hpp"

namespace kvgate::kernels::hopper {
namespace {

struct Topk : Options {
  using Options::Options;

  static constexpr Info info{"hopper", "topk", KVGATE_CUDA, features::topk,
                             "determinism=batch_invariant"};

  Needs query(const Call& call) {
    const TopkArgs args = read_topk(call);
    const DeviceGuard guard(call.host(), args.device);
    require_topk_support(args);
    return {};
  }

  void plan(const Call& call) { check_tables(call, read_topk(call)); }

  void run(const Call& call) {
    const TopkArgs args = read_topk(call);
    const DeviceGuard guard(call.host(), args.device);
    run_topk(args, call.stream<cudaStream_t>());
  }
};

KVGATE_REGISTER(Topk);

}  // namespace
}  // namespace kvgate::kernels::hopper
