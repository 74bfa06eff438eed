#include "harness/devices/hip/probes.hpp"

#include <hip/hiprtc.h>

#include <algorithm>
#include <array>
#include <memory>

namespace kvgate::hip {
namespace {

constexpr std::size_t block_threads = 256;
constexpr std::size_t blocks_per_multiprocessor = 8;

constexpr const char* source = R"(
typedef unsigned long long Size;
struct alignas(16) Chunk { unsigned words[4]; };

__device__ Size first() { return blockIdx.x * (Size)blockDim.x + threadIdx.x; }
__device__ Size step() { return gridDim.x * (Size)blockDim.x; }

// Bytes up to the first aligned word, then words, then bytes again.
extern "C" __global__ void fill(unsigned char* to, Size bytes, unsigned word) {
  const Size to_align = -(Size)to % 4;
  const Size head = to_align < bytes ? to_align : bytes;
  const Size words = (bytes - head) / 4;
  const unsigned turned = (((Size)word << 32) | word) >> 8 * head;
  for (Size i = first(); i < words; i += step()) ((unsigned*)(to + head))[i] = turned;
  const Size edge = first() < head ? first() : first() + 4 * words;
  if (first() < 6 && edge < bytes) to[edge] = word >> edge % 4 * 8;
}

// `never` is null, which the compiler cannot know, so the loads stay.
extern "C" __global__ void read_through(const Chunk* data, Size chunks, unsigned* never) {
  unsigned mixed = 0;
#pragma unroll 4
  for (Size i = first(); i < chunks; i += step()) {
    const Chunk chunk = data[i];
    mixed ^= chunk.words[0] ^ chunk.words[1] ^ chunk.words[2] ^ chunk.words[3];
  }
  if (mixed == 0x5eedf00d && never) *never = mixed;
}

extern "C" __global__ void spin(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {}
}
)";

void check(hiprtcResult status, const std::string& log = "") {
  if (status == HIPRTC_SUCCESS) return;
  throw std::runtime_error(std::string("hipRTC: ") + hiprtcGetErrorString(status) + log);
}

// With no target named, hipRTC takes the current GPU's, and on NVIDIA's platform gives PTX.
std::string compile() {
  hiprtcProgram program = nullptr;
  check(hiprtcCreateProgram(&program, source, "probes", 0, nullptr, nullptr));
  const std::unique_ptr<hiprtcProgram, decltype(&hiprtcDestroyProgram)> held(&program,
                                                                             hiprtcDestroyProgram);
  std::size_t bytes = 0;
  if (const auto status = hiprtcCompileProgram(program, 0, nullptr); status != HIPRTC_SUCCESS) {
    check(hiprtcGetProgramLogSize(program, &bytes));
    std::string log(bytes, '\0');
    check(hiprtcGetProgramLog(program, log.data()));
    check(status, ": " + log);
  }
  check(hiprtcGetCodeSize(program, &bytes));
  std::string code(bytes, '\0');
  check(hiprtcGetCode(program, code.data()));
  return code;
}

}  // namespace

Probes::Probes(int multiprocessors) : most_blocks_(multiprocessors * blocks_per_multiprocessor) {
  static const std::string code = compile();  // The runtime may read it at the first launch.
  hipModule_t module = nullptr;
  KVGATE_HIP(hipModuleLoadData, &module, code.data());
  KVGATE_HIP(hipModuleGetFunction, &fill_, module, "fill");
  KVGATE_HIP(hipModuleGetFunction, &read_, module, "read_through");
  KVGATE_HIP(hipModuleGetFunction, &spin_, module, "spin");
}

void Probes::fill(hipStream_t stream, void* to, std::size_t bytes, std::uint32_t word) const {
  launch(fill_, bytes / sizeof word, stream,
         std::array<void*, 3>{static_cast<void*>(&to), &bytes, &word}.data());
}

void Probes::read(hipStream_t stream, const void* data, std::size_t bytes) const {
  std::size_t chunks = bytes / 16;
  void* never = nullptr;
  launch(
      read_, chunks, stream,
      std::array<void*, 3>{static_cast<void*>(&data), &chunks, static_cast<void*>(&never)}.data());
}

void Probes::spin(hipStream_t stream, std::int64_t cycles) const {
  launch(spin_, 1, stream, std::array<void*, 1>{&cycles}.data());
}

void Probes::launch(hipFunction_t kernel, std::size_t threads, hipStream_t stream,
                    void** arguments) const {
  const auto blocks = std::min(threads / block_threads + 1, most_blocks_);
  KVGATE_HIP(hipModuleLaunchKernel, kernel, blocks, 1, 1, block_threads, 1, 1, 0, stream, arguments,
             nullptr);
}

}  // namespace kvgate::hip
