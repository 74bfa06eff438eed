// Every word passes through shared memory, the tensor cores, and the FP32, special-function and
// integer units. Each operation is spelt out, so that the digest does not depend on the compiler.
#include "harness/devices/cuda/cuda_soaker.hpp"
#include "harness/devices/cuda/matrix_rate.hpp"
#include "harness/devices/cuda/nccl.hpp"
#include "harness/devices/cuda/runtime.hpp"

namespace kvgate::harness::cuda {
namespace {

constexpr int threads = 1024;
constexpr int steps = soak_tile_words / 2 / threads;
constexpr int products_a_step = 16;

using Word = unsigned long long;

__global__ void write_kernel(ulonglong2* data, Index round) {
  for (int step = 0; step < steps; ++step) {
    const Index pair = (Index{blockIdx.x} * steps + step) * threads + threadIdx.x;
    data[pair] = {soak_word(2 * pair, round), soak_word(2 * pair + 1, round)};
  }
}

__device__ void verify(Word seen, Index index, Index round, TileReport& report) {
  const Word wrong = seen ^ soak_word(index, round);
  if (wrong != 0 && atomicAdd(reinterpret_cast<Word*>(&report.wrong_words), 1) == 0) {
    report.wrong_word = index;
    report.wrong_bits = wrong;
  }
}

// Two BF16 numbers with these signs and fractions, of magnitude 0.5 to 2.
__device__ unsigned as_bf16_pair(Word bits) {
  return (static_cast<unsigned>(bits) & 0x80ff80ff) | 0x3f003f00;
}

__device__ Word compute(ulonglong2 words, Word digest) {
  float sums[4] = {};
#pragma unroll
  for (int i = 0; i < products_a_step; ++i) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "
        "{%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(as_bf16_pair(words.x)), "r"(as_bf16_pair(words.x >> 32)), "r"(as_bf16_pair(words.y)),
          "r"(as_bf16_pair(words.y >> 32)), "r"(as_bf16_pair(words.x >> (i + 1))),
          "r"(as_bf16_pair(words.y >> (i + 1))));
  }
  for (const float sum : sums) {
    float power = 0;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(__fmul_rn(sum, 1.0f / 256)));
    digest = digest * 0x100000001b3 + __float_as_uint(__fmaf_rn(power, sum, sum));
  }
  return mix(digest ^ words.x) + words.y;
}

// A block has a multiprocessor to itself, and each round moves its tiles on to the next block.
__global__ void __launch_bounds__(threads, 1)
    work_kernel(const ulonglong2* data, Index tiles, Index round, int shelves,
                TileReport* reports) {
  extern __shared__ ulonglong2 shared[];
  unsigned unit = 0;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(unit));
  for (Index tile = (blockIdx.x + round) % gridDim.x; tile < tiles; tile += gridDim.x) {
    auto& report = reports[tile];
    Word digest = threadIdx.x;
    for (int step = 0; step < steps; ++step) {
      const Index pair = (tile * steps + step) * threads + threadIdx.x;
      const auto words = data[pair];
      verify(words.x, 2 * pair, round, report);
      verify(words.y, 2 * pair + 1, round, report);
      // Steps take the shelves in turn, so one barrier is enough and all of them are used.
      auto* shelf = shared + step % shelves * threads;
      shelf[threadIdx.x] = words;
      __syncthreads();
      digest = compute(shelf[threadIdx.x ^ (threads - 1)], digest);
    }
    // A sum of integers is the same in any order.
    for (int lanes = 16; lanes > 0; lanes /= 2) digest += __shfl_xor_sync(~0U, digest, lanes);
    if (threadIdx.x % 32 == 0) atomicAdd(reinterpret_cast<Word*>(&report.digest), digest);
    if (threadIdx.x == 0) report.unit = unit;
    __syncthreads();
  }
}

class CudaSoaker : public Soaker {
 public:
  CudaSoaker() {
    int ordinal = 0;
    check(cudaGetDevice(&ordinal), "cudaGetDevice");
    check(cudaDeviceGetAttribute(&units_, cudaDevAttrMultiProcessorCount, ordinal),
          "cudaDeviceGetAttribute");
    check(cudaDeviceGetAttribute(&shared_bytes_, cudaDevAttrMaxSharedMemoryPerBlockOptin, ordinal),
          "cudaDeviceGetAttribute");
    check(cudaFuncSetAttribute(work_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               shared_bytes_),
          "cudaFuncSetAttribute");
  }

  int units() const override { return units_; }

  void write(std::byte* data, Index tiles, Index round) override {
    write_kernel<<<tiles, threads>>>(reinterpret_cast<ulonglong2*>(data), round);
    check(cudaGetLastError(), "soak");
    check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  }

  std::vector<TileReport> work(const std::byte* data, Index tiles, Index round) override {
    std::vector<TileReport> reports(tiles);
    const Index bytes = tiles * sizeof(TileReport);
    if (bytes > report_bytes_) reports_ = allocate(report_bytes_ = bytes);
    check(cudaMemset(reports_.get(), 0, bytes), "cudaMemset");
    const int shelves = shared_bytes_ / (threads * sizeof(ulonglong2));
    work_kernel<<<units_, threads, shared_bytes_>>>(reinterpret_cast<const ulonglong2*>(data),
                                                    tiles, round, shelves,
                                                    reinterpret_cast<TileReport*>(reports_.get()));
    check(cudaGetLastError(), "soak");
    check(cudaMemcpy(reports.data(), reports_.get(), bytes, cudaMemcpyDeviceToHost), "cudaMemcpy");
    return reports;
  }

  std::unique_ptr<PowerLoad> power_load() override { return make_power_load(); }
  std::unique_ptr<Collectives> collectives(int ranks) override { return make_collectives(ranks); }

 private:
  int units_ = 0;
  int shared_bytes_ = 0;
  std::shared_ptr<std::byte> reports_;
  Index report_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Soaker> make_soaker() { return std::make_unique<CudaSoaker>(); }

}  // namespace kvgate::harness::cuda
