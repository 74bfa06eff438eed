#include "mma/kernels.hpp"
#include "recurrent/kernel.cuh"

namespace kvgate::kernels::mma {

using recurrent::tuned::Params;

namespace delta_rule {
std::size_t workspace_bytes(const recurrent::DeltaRule& args, const Context& /*context*/) {
  [[maybe_unused]] const Params supported(args);
  return 0;
}
void run(const recurrent::DeltaRule& args, const Context& context) {
  recurrent::tuned::run(Params(args), context.stream);
}
}  // namespace delta_rule

namespace ssm {
std::size_t workspace_bytes(const recurrent::Ssm& args, const Context& /*context*/) {
  [[maybe_unused]] const Params supported(args);
  return 0;
}
void run(const recurrent::Ssm& args, const Context& context) {
  recurrent::tuned::run(Params(args), context.stream);
}
}  // namespace ssm

}  // namespace kvgate::kernels::mma
