#include "harness/devices/cuda/virtual_memory.hpp"

#include "harness/devices/cuda/driver.hpp"

namespace kvgate::harness::cuda {
namespace {

struct Driver {
  KVGATE_DRIVER_CALL(cuMemGetAllocationGranularity, 12000);
  KVGATE_DRIVER_CALL(cuMemAddressReserve, 12000);
  KVGATE_DRIVER_CALL(cuMemAddressFree, 12000);
  KVGATE_DRIVER_CALL(cuMemCreate, 12000);
  KVGATE_DRIVER_CALL(cuMemRelease, 12000);
  KVGATE_DRIVER_CALL(cuMemRetainAllocationHandle, 12000);
  KVGATE_DRIVER_CALL(cuMemMap, 12000);
  KVGATE_DRIVER_CALL(cuMemUnmap, 12000);
  KVGATE_DRIVER_CALL(cuMemSetAccess, 12000);
};

const Driver& driver() {
  static const Driver calls;
  return calls;
}

CUdeviceptr address(const std::byte* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

CUmemAllocationProp memory_of(int ordinal) {
  CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED};
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
  return properties;
}

}  // namespace

Index granule(int ordinal) {
  const auto properties = memory_of(ordinal);
  std::size_t bytes = 0;
  check_driver(
      driver().cuMemGetAllocationGranularity(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
      "cuMemGetAllocationGranularity");
  return static_cast<Index>(bytes);
}

std::byte* reserve(Index bytes, Index granule) {
  CUdeviceptr begin = 0;
  check_driver(driver().cuMemAddressReserve(&begin, bytes, granule, 0, 0), "cuMemAddressReserve");
  return reinterpret_cast<std::byte*>(begin);  // NOLINT(performance-no-int-to-ptr)
}

// NOLINTNEXTLINE(bugprone-exception-escape): the driver was loaded to reserve these addresses.
void release(std::byte* begin, Index bytes) noexcept {
  driver().cuMemAddressFree(address(begin), bytes);
}

void map(const Span& span, int ordinal) {
  const auto properties = memory_of(ordinal);
  CUmemGenericAllocationHandle memory = 0;
  check_driver(driver().cuMemCreate(&memory, span.bytes, &properties, 0), "cuMemCreate");
  const auto status = driver().cuMemMap(address(span.begin), span.bytes, 0, memory, 0);
  driver().cuMemRelease(memory);  // The mapping keeps it alive.
  check_driver(status, "cuMemMap");
}

// NOLINTNEXTLINE(bugprone-exception-escape): the driver was loaded to map the span.
void unmap(const Span& span) noexcept { driver().cuMemUnmap(address(span.begin), span.bytes); }

void protect(const Span& span, int ordinal, Access access) {
  CUmemAccessDesc rights{{CU_MEM_LOCATION_TYPE_DEVICE, ordinal}, CU_MEM_ACCESS_FLAGS_PROT_NONE};
  if (access == Access::read) rights.flags = CU_MEM_ACCESS_FLAGS_PROT_READ;
  if (access == Access::write) rights.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  check_driver(driver().cuMemSetAccess(address(span.begin), span.bytes, &rights, 1),
               "cuMemSetAccess");
}

std::shared_ptr<std::byte> writable_alias(const Span& span, int ordinal, Index granule) {
  const Span alias{reserve(span.bytes, granule), span.bytes, span.device};
  std::shared_ptr<std::byte> held(alias.begin, [alias](std::byte* /*begin*/) {
    unmap(alias);
    release(alias.begin, alias.bytes);
  });
  CUmemGenericAllocationHandle memory = 0;
  check_driver(driver().cuMemRetainAllocationHandle(&memory, span.begin),
               "cuMemRetainAllocationHandle");
  const auto status = driver().cuMemMap(address(alias.begin), span.bytes, 0, memory, 0);
  driver().cuMemRelease(memory);
  check_driver(status, "cuMemMap");
  protect(alias, ordinal, Access::write);
  return held;
}

}  // namespace kvgate::harness::cuda
