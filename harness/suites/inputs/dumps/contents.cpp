#include "harness/suites/inputs/dumps/contents.hpp"

#include <algorithm>
#include <list>

#include "harness/core/error.hpp"
#include "harness/core/text.hpp"
#include "harness/tensors/strided.hpp"

namespace kvgate::harness {
namespace {

bool is_pool(const Tensor& tensor) { return tensor.name.ends_with("_cache"); }

// A cache that is updated in place is an input too.
bool is_input(const Problem& problem, const Tensor& tensor) {
  return problem.buffer_of(tensor).role != Role::output || is_pool(tensor);
}

bool is_sparse(const Buffer& buffer) { return buffer.live_bytes() < buffer.bytes; }

// The stretches of its first axis that have memory behind them.
std::vector<Tensor> live_parts(const Problem& problem, const Tensor& tensor) {
  const Buffer& buffer = problem.buffer_of(tensor);
  if (!is_sparse(buffer)) return {tensor};
  const Index stride = tensor.strides[0] * element_bytes(tensor.dtype);
  std::vector<Tensor> parts;
  for (const auto& [begin, end] : buffer.live) {
    const Index first = ceil_div(begin - tensor.offset, stride);
    Tensor& part = parts.emplace_back(tensor);
    part.offset += first * stride;
    part.shape[0] = ceil_div(end - part.offset, stride);
  }
  return parts;
}

Shape stored_shape(const Problem& problem, const Tensor& tensor) {
  Shape shape = tensor.shape;
  shape[0] = 0;
  for (const Tensor& part : live_parts(problem, tensor)) shape[0] += part.shape[0];
  return shape;
}

Tensor packed(Tensor tensor) {
  tensor.strides = contiguous_strides(tensor.shape);
  tensor.overhang = 0;
  return tensor;
}

// Pools that share a buffer lie in the order of their tensors, so the last one ends it.
void resize(Problem& problem, Tensor& tensor, Index rows) {
  Buffer& buffer = problem.buffers[tensor.buffer];
  const bool heads_outside = tensor.shape.size() == 4 && tensor.strides[2] > tensor.strides[0];
  if (heads_outside) tensor.strides[2] = rows * tensor.strides[0];
  const Index stride = tensor.strides[0] * element_bytes(tensor.dtype);
  if (tensor.offset >= stride)
    tensor.offset = rows * stride + tensor.offset % stride;  // It follows K's pool.
  tensor.shape[0] = rows;
  buffer.bytes = tensor.offset + tensor.span();
  buffer.live = {{0, buffer.bytes}};
}

void fit_tensor(Problem& problem, Tensor& tensor, const Safetensors& file) {
  const auto* stored = file.find(tensor.name);
  if (stored == nullptr) {
    throw BadInput("the tensor '{}' is missing; expected {}", tensor.name,
                   describe(tensor.dtype, tensor.shape));
  }
  const bool any_size = is_pool(tensor) || tensor.name == "page_indices";
  if (any_size && !is_sparse(problem.buffer_of(tensor)) && !stored->shape.empty()) {
    const auto* k = is_pool(tensor) && tensor.name != "k_cache" ? problem.find("k_cache") : nullptr;
    resize(problem, tensor, k != nullptr ? k->shape[0] : std::max<Index>(stored->shape[0], 1));
  }
  const Shape shape = stored_shape(problem, tensor);
  if (stored->dtype != tensor.dtype || stored->shape != shape) {
    throw BadInput("{}: expected {}, got {}", tensor.name, describe(tensor.dtype, shape),
                   describe(stored->dtype, stored->shape));
  }
}

Poison poison_of(const Problem& problem, const Tensor& tensor, Unused unused) {
  if (element_bytes(tensor.dtype) > 1 && tensor.dtype >= KVGATE_I32) {
    return Poison::for_indices(unused, 0);
  }
  const Format format = tensor.dtype == KVGATE_U8 ? Format::e4m3 : format_of(tensor.dtype);
  return is_input(problem, tensor) ? Poison::for_input(unused, format)
                                   : Poison::for_output(unused, format);
}

}  // namespace

Safetensors gather_inputs(const Problem& problem) {
  const auto storage = std::make_shared<std::list<std::vector<std::byte>>>();
  Safetensors file{.storage = storage};
  for (const Tensor& tensor : problem.tensors) {
    if (!is_input(problem, tensor)) continue;
    auto& bytes = storage->emplace_back();
    for (const Tensor& part : live_parts(problem, tensor)) {
      const auto done = bytes.size();
      bytes.resize(done + packed(part).span());
      copy_elements(part, problem.data(part), packed(part), bytes.data() + done);
    }
    file.tensors[tensor.name] = {tensor.dtype, stored_shape(problem, tensor), bytes};
  }
  return file;
}

void fit_to_dump(Problem& problem, const Safetensors& file) {
  std::vector<std::string> inputs;
  for (const Tensor& tensor : problem.tensors) {
    if (is_input(problem, tensor)) inputs.push_back(tensor.name);
  }
  for (const auto& [name, stored] : file.tensors) {
    if (std::ranges::count(inputs, name) == 0) throw BadInput("{}", unknown("input", name, inputs));
  }
  for (Tensor& tensor : problem.tensors) {
    if (is_input(problem, tensor)) fit_tensor(problem, tensor, file);
  }
}

void scatter_inputs(const Safetensors& file, const Problem& problem, Unused unused) {
  for (const Tensor& tensor : problem.tensors) {
    poison_of(problem, tensor, unused).fill(problem, tensor);
  }
  for (const Tensor& tensor : problem.tensors) {
    if (!is_input(problem, tensor)) continue;
    const std::byte* from = file.tensors.at(tensor.name).bytes.data();
    for (const Tensor& part : live_parts(problem, tensor)) {
      copy_elements(packed(part), from, part, problem.data(part));
      from += packed(part).span();
    }
  }
}

}  // namespace kvgate::harness
