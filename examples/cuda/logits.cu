// Indexer logits in CUDA: one thread per key.
#include <cuda_fp8.h>

#include <cstdint>
#include <kvgate/kernel.hpp>

struct Arguments {
  const __nv_fp8_e4m3* q;
  const std::uint8_t* cache;
  const float* weights;
  const int* page_table;
  const int* lengths;
  float* logits;
  std::int64_t tokens, heads, dim, page_size, table_width, row_stride;
};

__global__ void score_keys(Arguments a) {
  const std::int64_t row = blockIdx.x;
  const int* const pages = a.page_table + row / a.tokens * a.table_width;
  for (std::int64_t key = threadIdx.x; key < a.lengths[row]; key += blockDim.x) {
    // A page holds all of its values, and then a scale for each token.
    const auto* const page = a.cache + pages[key / a.page_size] * a.page_size * (a.dim + 4);
    const auto* const k = reinterpret_cast<const __nv_fp8_e4m3*>(page) + key % a.page_size * a.dim;
    const auto* const scales = reinterpret_cast<const float*>(page + a.page_size * a.dim);

    float sum = 0;
    for (std::int64_t head = row * a.heads; head < (row + 1) * a.heads; ++head) {
      float dot = 0;
      for (int d = 0; d < a.dim; ++d) dot += float(a.q[head * a.dim + d]) * float(k[d]);
      sum += a.weights[head] * fmaxf(dot, 0);
    }
    a.logits[row * a.row_stride + key] = sum * scales[key % a.page_size];
  }
}

struct Logits {
  static constexpr kvgate::Info info{"logits", "paged_mqa_logits", KVGATE_CUDA, "graph,multi_token",
                                     "arithmetic=fp32,determinism=batch_invariant"};

  void run(const kvgate::Call& call) {
    const auto q = call.tensor("q");
    const auto cache = call.tensor("kv_cache");
    const auto table = call.tensor("page_table");
    const auto logits = call.tensor("logits");
    const Arguments arguments{q.data<__nv_fp8_e4m3>(),
                              cache.data<std::uint8_t>(),
                              call.tensor("weights").data<float>(),
                              table.data<int>(),
                              call.tensor("lengths").data<int>(),
                              logits.data<float>(),
                              q.shape(1),
                              q.shape(2),
                              q.shape(3),
                              cache.shape(1) / (q.shape(3) + 4),
                              table.shape(1),
                              logits.stride(0)};

    // The current device need not be the one that holds the tensors.
    const auto host = call.host();
    const int before = host.current_device();
    host.set_current_device(q.device());
    score_keys<<<logits.shape(0), 256, 0, call.stream<cudaStream_t>()>>>(arguments);
    const auto status = cudaGetLastError();
    host.set_current_device(before);
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
  }
};

KVGATE_REGISTER(Logits);
