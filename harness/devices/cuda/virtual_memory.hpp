// The driver's virtual memory calls, found at run time so that kvgate starts without a driver.
#pragma once

#include "harness/devices/device.hpp"

namespace kvgate::harness::cuda {

Index granule(int ordinal);
std::byte* reserve(Index bytes, Index granule);
void release(std::byte* begin, Index bytes) noexcept;
void map(const Span& span, int ordinal);
void unmap(const Span& span) noexcept;
void protect(const Span& span, int ordinal, Access access);
std::shared_ptr<std::byte> writable_alias(const Span& span, int ordinal, Index granule);

}  // namespace kvgate::harness::cuda
