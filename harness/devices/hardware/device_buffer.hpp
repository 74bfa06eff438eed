// Plain memory of a device, between two granules that stay unmapped.
#pragma once

#include "harness/devices/device.hpp"

namespace kvgate::harness {

class DeviceBuffer {
 public:
  // The size is rounded up to whole granules.
  DeviceBuffer(Device& device, Index bytes, int logical_device = 0) : device_(device) {
    const Index granule = device.granule();
    const Index rounded = ceil_div(bytes, granule) * granule;
    const Index reserved = rounded + 2 * granule;
    reservation_ = {device.reserve(reserved),
                    [&device, reserved](std::byte* begin) { device.release(begin, reserved); }};
    span_ = {reservation_.get() + granule, rounded, logical_device};
    device.map(span_);
    mapping_ = {span_.begin, [&device, span = span_](std::byte*) { device.unmap(span); }};
    set_access(Access::write);
  }

  std::byte* data() const { return span_.begin; }
  Index bytes() const { return span_.bytes; }
  void set_access(Access access) const { device_.protect(span_, access); }

 private:
  Device& device_;
  Span span_{};
  std::shared_ptr<std::byte> reservation_;
  std::shared_ptr<std::byte> mapping_;
};

}  // namespace kvgate::harness
