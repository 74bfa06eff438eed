#include "harness/devices/cuda/matrix_rate.hpp"

#include <cublas_v2.h>

#include <algorithm>

#include "harness/core/scope_exit.hpp"
#include "harness/core/stopwatch.hpp"
#include "harness/devices/cuda/probes.hpp"
#include "harness/devices/cuda/runtime.hpp"

namespace kvgate::harness::cuda {

std::optional<double> measure_matrix_rate() {
  using Gemm =
      cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                     const void*, const void*, cudaDataType, int, const void*, cudaDataType, int,
                     const void*, void*, cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);
  const auto cublas = load_toolkit_library("cublas");
  cublasHandle_t handle = nullptr;
  if (!cublas ||
      cublas.find<decltype(cublasCreate_v2)>("cublasCreate_v2")(&handle) != CUBLAS_STATUS_SUCCESS) {
    return std::nullopt;
  }
  const ScopeExit destroy(
      [&] { cublas.find<decltype(cublasDestroy_v2)>("cublasDestroy_v2")(handle); });
  auto* gemm = cublas.find<Gemm>("cublasGemmEx");

  constexpr int n = 8192;
  constexpr Index bytes = Index{2} * n * n;
  const auto matrices = allocate(3 * bytes);
  auto* a = matrices.get();
  fill_random(nullptr, a, 2 * bytes);

  // The best of a few short bursts, as the kernels are timed: before the power limit sets in.
  constexpr int burst = 3;
  const float one = 1;
  const float zero = 0;
  double rate = 0;
  for (int round = 0; round < 4; ++round) {
    const Stopwatch watch;
    for (int i = 0; i < burst; ++i) {
      const auto status = gemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, n, n, n, &one, a, CUDA_R_16BF, n,
                               a + bytes, CUDA_R_16BF, n, &zero, a + 2 * bytes, CUDA_R_16BF, n,
                               CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
      if (status != CUBLAS_STATUS_SUCCESS) return std::nullopt;
    }
    check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
    rate = std::max(rate, burst * 2.0 * n * n * n / watch.seconds());
  }
  return rate;
}

}  // namespace kvgate::harness::cuda
