#include "hopper/common/device.hpp"
#include "hopper/recurrent/recurrent.hpp"
#include "recurrent/kernel.cuh"

namespace kvgate::kernels::hopper {
namespace {

template <class Args>
recurrent::tuned::Params supported(const Args& args) {
  require_hopper();
  return recurrent::tuned::Params(args);
}

}  // namespace

void require_recurrent_support(const recurrent::DeltaRule& args) { supported(args); }
void require_recurrent_support(const recurrent::Ssm& args) { supported(args); }

void run_recurrent(const recurrent::DeltaRule& args, cudaStream_t stream) {
  recurrent::tuned::run(supported(args), stream);
}
void run_recurrent(const recurrent::Ssm& args, cudaStream_t stream) {
  recurrent::tuned::run(supported(args), stream);
}

}  // namespace kvgate::kernels::hopper
