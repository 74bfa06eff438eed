// Offers recurrent.hpp to the harness.
#include "common/device_guard.hpp"
#include "hopper/options.hpp"
#include "hopper/recurrent/recurrent.hpp"

namespace kvgate::kernels::hopper {
namespace {

template <class Args>
struct Recurrent : Options {
  using Options::Options;

  Needs query(const Call& call) {
    const Args args(call);
    const DeviceGuard guard(call.host(), args.device);
    require_recurrent_support(args);
    return {};
  }

  void plan(const Call& call) { check_slots(call, Args(call)); }

  void run(const Call& call) {
    const Args args(call);
    const DeviceGuard guard(call.host(), args.device);
    run_recurrent(args, call.stream<cudaStream_t>());
  }
};

template <class Args>
bool add_recurrent() {
  static const std::string features = recurrent::features_with(Args::own_features);
  return add_kernel<Recurrent<Args>>(
      {"hopper", Args::op, KVGATE_CUDA, features.c_str(), "determinism=batch_invariant"});
}

[[maybe_unused]] const bool recurrent_added =
    add_recurrent<recurrent::DeltaRule>() && add_recurrent<recurrent::Ssm>();

}  // namespace
}  // namespace kvgate::kernels::hopper
