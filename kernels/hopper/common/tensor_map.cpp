#include "hopper/common/tensor_map.hpp"

#include <cuda_runtime.h>

#include <array>
#include <stdexcept>
#include <string>

#include "hopper/common/device.hpp"

namespace kvgate::kernels::hopper {
namespace {

constexpr int kMaxRank = 5;

// Looked up at run time, so that the library also loads on a machine with no driver.
auto find_encoder() {
  const char* name = "cuTensorMapEncodeTiled";
  void* entry = nullptr;
#if CUDART_VERSION >= 12050
  constexpr unsigned kFirstVersion = 12000;
  const cudaError_t status =
      cudaGetDriverEntryPointByVersion(name, &entry, kFirstVersion, cudaEnableDefault);
#else
  const cudaError_t status = cudaGetDriverEntryPoint(name, &entry, cudaEnableDefault);
#endif
  check_cuda(status, "looking up cuTensorMapEncodeTiled");
  if (entry == nullptr) throw std::runtime_error("the driver has no cuTensorMapEncodeTiled");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(entry);
}

CUtensorMapDataType unsigned_type(std::int64_t bytes) {
  if (bytes == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  return bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
}

}  // namespace

CUtensorMap make_tensor_map(const void* data, std::initializer_list<MapAxis> axes,
                            CUtensorMapSwizzle swizzle) {
  static const auto encode = find_encoder();
  std::array<cuuint64_t, kMaxRank> sizes{};
  std::array<cuuint64_t, kMaxRank> strides{};
  std::array<cuuint32_t, kMaxRank> box{};
  const std::array<cuuint32_t, kMaxRank> steps{1, 1, 1, 1, 1};
  cuuint32_t rank = 0;
  for (const auto& axis : axes) {
    sizes.at(rank) = axis.size;
    strides.at(rank) = axis.stride_bytes;
    box.at(rank) = axis.box;
    ++rank;
  }

  CUtensorMap map;
  const CUresult result =
      encode(&map, unsigned_type(axes.begin()->stride_bytes), rank, const_cast<void*>(data),
             sizes.data(), &strides[1], box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
             swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    throw std::runtime_error("cuTensorMapEncodeTiled failed with error " + std::to_string(result));
  }
  return map;
}

}  // namespace kvgate::kernels::hopper
