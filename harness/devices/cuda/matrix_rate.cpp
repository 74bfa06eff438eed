#include "harness/devices/cuda/matrix_rate.hpp"

#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>
#include <vector>

#include "harness/core/error.hpp"
#include "harness/core/hash.hpp"
#include "harness/core/scope_exit.hpp"
#include "harness/core/stopwatch.hpp"
#include "harness/devices/cuda/probes.hpp"
#include "harness/devices/cuda/runtime.hpp"

namespace kvgate::harness::cuda {
namespace {

constexpr int n = 8192;
constexpr float one = 1;
constexpr float zero = 0;

// The best of a few short bursts, as the kernels are timed: before the power limit sets in.
template <class Multiply>
std::optional<double> best_rate(Multiply multiply) {
  constexpr int burst = 3;
  double rate = 0;
  for (int round = 0; round < 4; ++round) {
    const Stopwatch watch;
    for (int i = 0; i < burst; ++i) {
      if (multiply() != CUBLAS_STATUS_SUCCESS) return std::nullopt;
    }
    check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
    rate = std::max(rate, burst * 2.0 * n * n * n / watch.seconds());
  }
  return rate;
}

class Bf16Product : public PowerLoad {
 public:
  Bf16Product() {
    if (!cublas_ || cublas_.find<decltype(cublasCreate_v2)>("cublasCreate_v2")(&handle_) !=
                        CUBLAS_STATUS_SUCCESS) {
      handle_ = nullptr;
      return;
    }
    matrices_ = allocate(3 * bytes);
    fill_random(nullptr, matrices_.get(), 2 * bytes);
  }
  Bf16Product(const Bf16Product&) = delete;
  Bf16Product& operator=(const Bf16Product&) = delete;
  ~Bf16Product() override {
    if (usable()) cublas_.find<decltype(cublasDestroy_v2)>("cublasDestroy_v2")(handle_);
  }

  bool usable() const { return handle_ != nullptr; }

  cublasStatus_t multiply() const {
    using Gemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                const void*, const void*, cudaDataType, int, const void*,
                                cudaDataType, int, const void*, void*, cudaDataType, int,
                                cublasComputeType_t, cublasGemmAlgo_t);
    auto* a = matrices_.get();
    return cublas_.find<Gemm>("cublasGemmEx")(
        handle_, CUBLAS_OP_T, CUBLAS_OP_N, n, n, n, &one, a, CUDA_R_16BF, n, a + bytes, CUDA_R_16BF,
        n, &zero, a + 2 * bytes, CUDA_R_16BF, n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  }

  double queue() override {
    constexpr int products = 64;
    for (int i = 0; i < products; ++i) {
      if (multiply() != CUBLAS_STATUS_SUCCESS) throw CannotRun("cublasGemmEx failed");
    }
    return products * 2.0 * n * n * n;
  }

  void wait() override { check(cudaDeviceSynchronize(), "cudaDeviceSynchronize"); }

  std::uint64_t digest() override {
    std::vector<std::uint64_t> words(bytes / 8);
    check(cudaMemcpy(words.data(), matrices_.get() + 2 * bytes, bytes, cudaMemcpyDeviceToHost),
          "cudaMemcpy");
    std::uint64_t digest = 0;
    for (const auto word : words) digest = mix(digest ^ word);
    return digest;
  }

 private:
  static constexpr Index bytes = Index{2} * n * n;

  SharedLibrary cublas_ = load_toolkit_library("cublas");
  cublasHandle_t handle_ = nullptr;
  std::shared_ptr<std::byte> matrices_;
};

}  // namespace

std::optional<double> measure_matrix_rate() {
  const Bf16Product product;
  if (!product.usable()) return std::nullopt;
  return best_rate([&] { return product.multiply(); });
}

std::unique_ptr<PowerLoad> make_power_load() {
  auto product = std::make_unique<Bf16Product>();
  if (!product->usable()) throw CannotRun("the power test needs cuBLAS");
  return product;
}

#define KVGATE_LT(name) lt.find<decltype(name)>(#name)

std::optional<double> measure_fp8_matrix_rate() {
  const auto lt = load_toolkit_library("cublasLt");
  cublasLtHandle_t handle = nullptr;
  if (!lt || KVGATE_LT(cublasLtCreate)(&handle) != CUBLAS_STATUS_SUCCESS) return std::nullopt;
  cublasLtMatmulDesc_t product = nullptr;
  cublasLtMatrixLayout_t in = nullptr;
  cublasLtMatrixLayout_t out = nullptr;
  const ScopeExit destroy([&] {
    KVGATE_LT(cublasLtMatrixLayoutDestroy)(in);
    KVGATE_LT(cublasLtMatrixLayoutDestroy)(out);
    KVGATE_LT(cublasLtMatmulDescDestroy)(product);
    KVGATE_LT(cublasLtDestroy)(handle);
  });
  // A step that fails here makes the product fail, as does a GPU without FP8.
  const cublasOperation_t transposed = CUBLAS_OP_T;
  KVGATE_LT(cublasLtMatmulDescCreate)(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  KVGATE_LT(cublasLtMatmulDescSetAttribute)(product, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
                                            sizeof transposed);
  KVGATE_LT(cublasLtMatrixLayoutCreate)(&in, CUDA_R_8F_E4M3, n, n, n);
  KVGATE_LT(cublasLtMatrixLayoutCreate)(&out, CUDA_R_16BF, n, n, n);

  // A, B, the result at two bytes a value, and workspace.
  constexpr Index bytes = Index{n} * n;
  const auto matrices = allocate(5 * bytes);
  auto* a = matrices.get();
  std::vector<std::uint64_t> values(2 * bytes / 8);
  // With one bit of its exponent clear, no value is NaN.
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = mix(i) & 0xbfbfbfbfbfbfbfbf;
  check(cudaMemcpy(a, values.data(), 2 * bytes, cudaMemcpyHostToDevice), "cudaMemcpy");
  return best_rate([&] {
    return KVGATE_LT(cublasLtMatmul)(handle, product, &one, a, in, a + bytes, in, &zero,
                                     a + 2 * bytes, out, a + 2 * bytes, out, nullptr, a + 4 * bytes,
                                     bytes, nullptr);
  });
}

}  // namespace kvgate::harness::cuda
