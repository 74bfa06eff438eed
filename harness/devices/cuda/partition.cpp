#include "harness/devices/cuda/partition.hpp"

#include "harness/core/scope_exit.hpp"
#include "harness/devices/cuda/driver.hpp"

namespace kvgate::harness::cuda {
namespace {

constexpr int first_with_green_contexts = 12040;

struct GreenContexts {
  KVGATE_DRIVER_CALL(cuDeviceGet, first_with_green_contexts);
  KVGATE_DRIVER_CALL(cuDeviceGetDevResource, first_with_green_contexts);
  KVGATE_DRIVER_CALL(cuDevSmResourceSplitByCount, first_with_green_contexts);
  KVGATE_DRIVER_CALL(cuDevResourceGenerateDesc, first_with_green_contexts);
  KVGATE_DRIVER_CALL(cuGreenCtxCreate, first_with_green_contexts);
  KVGATE_DRIVER_CALL(cuCtxFromGreenCtx, first_with_green_contexts);
  KVGATE_DRIVER_CALL(cuCtxGetCurrent, first_with_green_contexts);
  KVGATE_DRIVER_CALL(cuCtxSetCurrent, first_with_green_contexts);
  KVGATE_DRIVER_CALL(cuStreamCreate, first_with_green_contexts);
};

}  // namespace

std::optional<Partition> make_partition(int ordinal, int multiprocessors) {
  int version = 0;
  check(cudaDriverGetVersion(&version), "cudaDriverGetVersion");
  if (version < first_with_green_contexts) return std::nullopt;
  static const GreenContexts calls;
  CUdevice device = 0;
  check_driver(calls.cuDeviceGet(&device, ordinal), "cuDeviceGet");
  CUdevResource whole{};
  CUdevResource part{};
  unsigned parts = 1;
  if (calls.cuDeviceGetDevResource(device, &whole, CU_DEV_RESOURCE_TYPE_SM) != CUDA_SUCCESS ||
      calls.cuDevSmResourceSplitByCount(&part, &parts, &whole, nullptr, 0, multiprocessors) !=
          CUDA_SUCCESS ||
      parts == 0) {
    return std::nullopt;
  }
  CUdevResourceDesc description = nullptr;
  check_driver(calls.cuDevResourceGenerateDesc(&description, &part, 1),
               "cuDevResourceGenerateDesc");
  CUgreenCtx green = nullptr;
  check_driver(calls.cuGreenCtxCreate(&green, description, device, CU_GREEN_CTX_DEFAULT_STREAM),
               "cuGreenCtxCreate");

  // A stream belongs to the context that was current when it was made.
  CUcontext before = nullptr;
  CUcontext context = nullptr;
  check_driver(calls.cuCtxGetCurrent(&before), "cuCtxGetCurrent");
  check_driver(calls.cuCtxFromGreenCtx(&context, green), "cuCtxFromGreenCtx");
  check_driver(calls.cuCtxSetCurrent(context), "cuCtxSetCurrent");
  const ScopeExit restore([&] { calls.cuCtxSetCurrent(before); });
  CUstream stream = nullptr;
  check_driver(calls.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "cuStreamCreate");
  return Partition{stream, part.sm.smCount};
}

}  // namespace kvgate::harness::cuda
