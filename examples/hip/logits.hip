// Indexer logits in HIP, with AMD's FNUZ format and preshuffled pages. A block takes a row, and
// keeps its queries in shared memory.
#include <hip/hip_runtime.h>

#include <cstdint>
#include <kvgate/kernel.hpp>

struct Arguments {
  const std::uint8_t* q;
  const std::uint8_t* cache;
  const float* weights;
  const int* page_table;
  const int* lengths;
  float* logits;
  std::int64_t tokens, heads, dim, page_size, table_width, row_stride;
  bool fnuz, preshuffled;
};

// FNUZ has the bits of E4M3, with an exponent bias of 8 in place of 7.
__device__ float decode(std::uint8_t code, bool fnuz) {
  const int exponent = code >> 3 & 15;
  const int significand = (code & 7) + (exponent > 0 ? 8 : 0);
  return ldexpf(code < 128 ? significand : -significand, max(exponent, 1) - (fnuz ? 11 : 10));
}

__global__ void score_keys(Arguments a) {
  extern __shared__ float queries[];
  const std::int64_t row = blockIdx.x;
  for (int i = threadIdx.x; i < a.heads * a.dim; i += blockDim.x) {
    queries[i] = decode(a.q[row * a.heads * a.dim + i], a.fnuz);
  }
  __syncthreads();

  for (int key = threadIdx.x; key < a.lengths[row]; key += blockDim.x) {
    const std::int64_t id = a.page_table[row / a.tokens * a.table_width + key / a.page_size];
    const std::uint8_t* page = a.cache + id * a.page_size * (a.dim + 4);
    const int token = key % a.page_size;
    float sum = 0;
    for (int head = 0; head < a.heads; ++head) {
      float dot = 0;
      for (int d = 0; d < a.dim; ++d) {
        const int at = a.preshuffled ? (token / 16 * a.dim + d / 16 * 16 + token % 16) * 16 + d % 16
                                     : token * a.dim + d;
        dot += queries[head * a.dim + d] * decode(page[at], a.fnuz);
      }
      sum += a.weights[row * a.heads + head] * fmaxf(dot, 0);
    }
    const float scale = reinterpret_cast<const float*>(page + a.page_size * a.dim)[token];
    a.logits[row * a.row_stride + key] = sum * scale;
  }
}

struct HipLogits {
  static constexpr kvgate::Info info{"logits", "paged_mqa_logits", KVGATE_PLUGIN,
                                     "graph,multi_token,kv_e4m3_fnuz,preshuffled",
                                     "arithmetic=fp32,determinism=batch_invariant"};

  static std::size_t shared_bytes(const kvgate::Tensor& q) {
    return q.shape(2) * q.shape(3) * sizeof(float);
  }

  kvgate::Needs query(const kvgate::Call& call) {
    if (shared_bytes(call.tensor("q")) > 48 << 10) {
      throw kvgate::Unsupported("a token's queries must fit in 48 KiB");
    }
    return {};
  }

  void run(const kvgate::Call& call) {
    const auto q = call.tensor("q"), cache = call.tensor("kv_cache");
    const auto table = call.tensor("page_table"), logits = call.tensor("logits");
    const Arguments arguments{.q = q.data<std::uint8_t>(),
                              .cache = cache.data<std::uint8_t>(),
                              .weights = call.tensor("weights").data<float>(),
                              .page_table = table.data<int>(),
                              .lengths = call.tensor("lengths").data<int>(),
                              .logits = logits.data<float>(),
                              .tokens = q.shape(1),
                              .heads = q.shape(2),
                              .dim = q.shape(3),
                              .page_size = cache.shape(1) / (q.shape(3) + 4),
                              .table_width = table.shape(1),
                              .row_stride = logits.stride(0),
                              .fnuz = call.uses("kv_e4m3_fnuz"),
                              .preshuffled = call.uses("preshuffled")};
    score_keys<<<logits.shape(0), 256, shared_bytes(q), call.stream<hipStream_t>()>>>(arguments);
    const hipError_t status = hipGetLastError();
    if (status != hipSuccess) throw std::runtime_error(hipGetErrorString(status));
  }
};

KVGATE_REGISTER(HipLogits);
