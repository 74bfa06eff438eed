#include "harness/tensors/poison.hpp"

#include <algorithm>
#include <cstring>

namespace kvgate::harness {
namespace {

std::uint32_t finite_code(Unused unused, Format format) {
  if (unused == Unused::zero) return 0;
  return ref::encode(format, unused == Unused::huge ? ref::largest(format) : 0.0123);
}

}  // namespace

Poison::Poison(std::uint32_t code, Index bytes) : word_(code) {
  for (Index filled = bytes; filled < 4; filled *= 2) word_ |= word_ << (8 * filled);
}

Poison Poison::for_input(Unused unused, Format format) {
  // Such values have scales beside them, which the same bytes must serve for.
  if (!ref::has_nan(format)) format = Format::e4m3;
  if (unused != Unused::nan) return {finite_code(unused, format), ref::bytes_of(format)};
  return {format == Format::e4m3_fnuz ? 0x80U : 0xffU, 1};
}

Poison Poison::large(Format format) { return {ref::encode(format, 1024), ref::bytes_of(format)}; }

Poison Poison::for_output(Unused unused, Format format) {
  if (unused != Unused::nan || is_fp8(format)) return for_input(unused, format);
  return {0x7fd5, 2};  // A NaN in FP16 and BF16 and, twice over, in FP32.
}

Poison Poison::for_indices(Unused unused, std::int32_t valid) {
  if (unused == Unused::zero) return {0, 4};
  return {static_cast<std::uint32_t>(unused == Unused::plausible ? valid : wild_index), 4};
}

void Poison::fill(std::span<std::byte> bytes) const {
  if (bytes.empty()) return;
  std::size_t done = std::min(sizeof word_, bytes.size());
  std::memcpy(bytes.data(), &word_, done);
  while (done < bytes.size()) {
    const std::size_t more = std::min({done, bytes.size() - done, std::size_t{4096}});
    std::memcpy(bytes.data() + done, bytes.data(), more);
    done += more;
  }
}

void Poison::fill(const Problem& problem, const Tensor& tensor) const {
  const Buffer& buffer = problem.buffer_of(tensor);
  for (const auto& [begin, end] : buffer.live) {
    fill({buffer.host.get() + begin, buffer.host.get() + end});
  }
}

void poison_outputs(const Problem& problem, Unused unused) {
  for (const Tensor& tensor : problem.tensors) {
    if (problem.buffer_of(tensor).role != Role::output) continue;
    Poison::for_output(unused, format_of(tensor.dtype)).fill(problem, tensor);
  }
}

}  // namespace kvgate::harness
