// What a kernel may do with its output buffers.
#pragma once

#include "harness/devices/device.hpp"
#include "harness/tensors/problem.hpp"

namespace kvgate::harness {

// Throws Failure if a byte of an output buffer that belongs to no tensor differs between the two.
void check_gaps(const Problem& before, const Problem& after);

// Copies an output that the kernel kept in its own memory into the problem's tensor of that name.
// Throws Failure if it is not of that tensor's shape and dtype.
void fetch_returned(Device& device, Stream stream, const std::string& name,
                    const kvgate_tensor& returned, const Problem& after);

}  // namespace kvgate::harness
