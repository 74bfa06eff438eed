// Indexer logits on the CPU.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <kvgate/kernel.hpp>

namespace {

float from_e4m3(std::uint8_t code) {
  const int exponent = code >> 3 & 15;
  const int mantissa = (code & 7) + (exponent > 0 ? 8 : 0);
  return std::ldexp(static_cast<float>(code >= 128 ? -mantissa : mantissa),
                    std::max(exponent, 1) - 10);
}

struct Logits {
  static constexpr kvgate::Info info{"logits", "paged_mqa_logits", KVGATE_CPU, "multi_token",
                                     "arithmetic=fp32"};

  void run(const kvgate::Call& call) {
    const auto q = call.tensor("q");
    const auto cache = call.tensor("kv_cache");
    const auto table = call.tensor("page_table");
    const auto logits = call.tensor("logits");
    const auto* const weights = call.tensor("weights").data<float>();
    const auto* const lengths = call.tensor("lengths").data<int>();
    const auto heads = q.shape(2);
    const auto dim = q.shape(3);
    const auto page_size = cache.shape(1) / (dim + 4);

    for (std::int64_t row = 0; row < logits.shape(0); ++row) {
      const int* const pages = table.data<int>() + row / q.shape(1) * table.stride(0);
      for (std::int64_t key = 0; key < lengths[row]; ++key) {
        // A page holds all of its values, and then a scale for each token.
        const auto* page = cache.data<std::uint8_t>() + pages[key / page_size] * cache.stride(0);
        const auto* const k = page + key % page_size * dim;
        const auto* const scales = reinterpret_cast<const float*>(page + page_size * dim);

        float sum = 0;
        for (auto head = row * heads; head < (row + 1) * heads; ++head) {
          const auto* const query = q.data<std::uint8_t>() + head * dim;
          float dot = 0;
          for (int d = 0; d < dim; ++d) dot += from_e4m3(query[d]) * from_e4m3(k[d]);
          sum += weights[head] * std::max(dot, 0.0F);
        }
        logits.data<float>()[row * logits.stride(0) + key] = sum * scales[key % page_size];
      }
    }
  }
};

}  // namespace

KVGATE_REGISTER(Logits);
