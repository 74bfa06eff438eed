// Offers topk.hpp to the harness.
#include "common/device_guard.hpp"
#include "hopper/topk/topk.hpp"

namespace kvgate::kernels::hopper {
namespace {

struct Topk {
  static constexpr Info info{"hopper", "topk", KVGATE_CUDA,
                             "graph,validates,page_lookup,nan_scores",
                             "determinism=batch_invariant"};

  TopkTuning mine;
  explicit Topk(const Setup& s) {
    const auto get = [&](const char* key, int& value) {
      value = std::stoi(s.option(key, std::to_string(value)));
    };
    get("cluster", mine.cluster);
    get("warps", mine.warps);
    get("cache", mine.cache);
    get("prefetch", mine.prefetch);
  }

  Needs query(const Call& call) {
    const TopkArgs args = read_topk(call);
    const DeviceGuard guard(call.host(), args.device);
    require_topk_support(args);
    return {};
  }

  void run(const Call& call) {
    topk_tuning = mine;
    const TopkArgs args = read_topk(call);
    const DeviceGuard guard(call.host(), args.device);
    run_topk(args, call.stream<cudaStream_t>());
  }
};

KVGATE_REGISTER(Topk);

}  // namespace
}  // namespace kvgate::kernels::hopper
