#include "harness/launch/outputs.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "harness/tensors/gaps.hpp"
#include "harness/tensors/strided.hpp"

namespace kvgate::harness {
namespace {

// A tensor of more separate runs than this is a sparse pool, which its operator judges.
constexpr Index max_runs = Index{1} << 22;

void add_writable(const Tensor& tensor, Index buffer_bytes, std::vector<ByteRange>& ranges) {
  if (tensor.elements() == 0) return;
  const Index run = run_length(tensor, tensor);
  if (tensor.elements() / run > max_runs) return ranges.push_back({0, buffer_bytes});
  const Index length = (run + tensor.overhang) * element_bytes(tensor.dtype);
  for_each_run(tensor, tensor, [&](Index at, Index /*same*/) {
    ranges.push_back({tensor.offset + at, tensor.offset + at + length});
  });
}

void check_gap(const Buffer& before, const Buffer& after, ByteRange gap) {
  const auto offset = first_change(before, after, gap);
  if (!offset) return;
  throw Failure({"out_of_bounds_write",
                 before.name + ", between its rows",
                 fmt::format("out-of-bounds write: {} ({} bytes), at byte {}, between its rows",
                             before.name, before.bytes, *offset),
                 {{"buffer", before.name}, {"side", "gap"}, {"offset_bytes", *offset}}});
}

}  // namespace

void check_gaps(const Problem& before, const Problem& after) {
  for (std::size_t index = 0; index < before.buffers.size(); ++index) {
    const auto& buffer = before.buffers[index];
    if (buffer.role != Role::output) continue;
    std::vector<ByteRange> writable{{buffer.bytes, buffer.bytes}};
    for (const auto& tensor : before.tensors) {
      if (tensor.buffer == index) add_writable(tensor, buffer.bytes, writable);
    }
    std::ranges::sort(writable, {}, &ByteRange::begin);
    Index covered = 0;
    for (const auto& [begin, end] : writable) {
      if (begin > covered) check_gap(buffer, after.buffers[index], {covered, begin});
      covered = std::max(covered, end);
    }
  }
}

void fetch_returned(Device& device, Stream stream, const std::string& name,
                    const kvgate_tensor& returned, const Problem& after) {
  const auto wrong = [&](const std::string& what) {
    return Failure({"wrong_output", name, fmt::format("the kernel returned {} {}", name, what)});
  };
  const auto* tensor = after.find(name);
  if (tensor == nullptr || after.buffer_of(*tensor).role != Role::output) {
    throw wrong("as an output, and the call has none of that name");
  }
  const auto rank = std::clamp(returned.rank, 0, KVGATE_MAX_RANK);
  const Tensor given{name, tensor->dtype, Shape(returned.shape, returned.shape + rank),
                     Shape(returned.strides, returned.strides + rank)};
  if (given.shape != tensor->shape) {
    throw wrong(fmt::format("with the shape [{}]; it must be [{}]", fmt::join(given.shape, ", "),
                            fmt::join(tensor->shape, ", ")));
  }
  if (returned.dtype != tensor->dtype) {
    throw wrong(fmt::format("with the wrong dtype; it must be {}", dtype_name(tensor->dtype)));
  }
  if (std::ranges::any_of(given.strides, [](Index stride) { return stride < 0; })) {
    throw wrong("with a negative stride");
  }
  if (given.span() == 0) return;

  std::vector<std::byte> bytes(given.span());
  device.copy(stream, bytes.data(), returned.data, given.span());
  device.synchronize(stream);
  copy_elements(given, bytes.data(), *tensor, after.data(*tensor));
}

}  // namespace kvgate::harness
