// rival GB_S SECONDS: another process on the GPU, which reads memory at that rate and then ends.
//
//   nvcc -arch=native tests/hardware/rival.cu -o rival
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace {

constexpr std::size_t bytes = std::size_t{1} << 30;
constexpr int reads_a_turn = 8;

__global__ void read_all(uint4* words, std::size_t count) {
  unsigned seen = 0;
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count;
       i += gridDim.x * blockDim.x) {
    const uint4 word = words[i];
    seen |= word.x | word.y | word.z | word.w;
  }
  if (seen != 0) words[0].x = 0;  // Never, but the compiler cannot know.
}

}  // namespace

int main(int argc, char** argv) {
  uint4* words = nullptr;
  if (argc != 3 || cudaMalloc(&words, bytes) != cudaSuccess) return 2;
  cudaMemset(words, 0, bytes);
  const double rate = std::atof(argv[1]) * 1e9;
  const auto start = std::chrono::steady_clock::now();
  double seconds = 0;
  double total = 0;
  for (int second = 1; seconds < std::atof(argv[2]);) {
    const auto turn = std::chrono::steady_clock::now();
    for (int i = 0; i < reads_a_turn; ++i) read_all<<<4096, 512>>>(words, bytes / sizeof(uint4));
    if (cudaDeviceSynchronize() != cudaSuccess) return 3;
    total += reads_a_turn * static_cast<double>(bytes);
    std::this_thread::sleep_until(turn +
                                  std::chrono::duration<double>(reads_a_turn * bytes / rate));
    seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (seconds >= second) {
      std::printf("second %d: %.0f GB/s\n", second++, total / 1e9);
      std::fflush(stdout);
      total = 0;
    }
  }
}
