#include "harness/launch/call.hpp"

#include <algorithm>

#include "harness/cases/operator.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

kvgate_tensor describe(const Tensor& tensor, kvgate_device_type type) {
  kvgate_tensor native{.size = sizeof(kvgate_tensor),
                       .name = tensor.name.c_str(),
                       .dtype = tensor.dtype,
                       .device_type = type,
                       .rank = static_cast<std::int32_t>(tensor.shape.size())};
  std::ranges::copy(tensor.shape, native.shape);
  std::ranges::copy(tensor.strides, native.strides);
  return native;
}

kvgate_scalar describe(const std::string& name, const Scalar& value) {
  kvgate_scalar native{.size = sizeof(kvgate_scalar), .name = name.c_str()};
  if (const auto* integer = std::get_if<Index>(&value)) {
    native.type = KVGATE_INTEGER;
    native.integer = *integer;
  } else if (const auto* real = std::get_if<double>(&value)) {
    native.type = KVGATE_REAL;
    native.real = *real;
  } else {
    native.type = KVGATE_TEXT;
    native.text = std::get<std::string>(value).c_str();
  }
  return native;
}

}  // namespace

Call::Call(const Problem& problem, kvgate_device_type type, const kvgate_host* host)
    : features_(join({problem.features.begin(), problem.features.end()}, ",")) {
  auto outputs = Operators::find(problem.op).description().outputs();
  std::erase_if(outputs, [&](const auto& name) { return problem.find(name) == nullptr; });
  outputs_ = join(outputs, ",");
  for (const auto& tensor : problem.tensors) tensors_.push_back(describe(tensor, type));
  for (const auto& [name, value] : problem.scalars) scalars_.push_back(describe(name, value));
  for (const auto& tensor : tensors_) tensor_list_.push_back(&tensor);
  for (const auto& scalar : scalars_) scalar_list_.push_back(&scalar);
  call_ = {.size = sizeof(kvgate_call),
           .op = problem.op.c_str(),
           .features = features_.c_str(),
           .tensors = tensor_list_.data(),
           .tensor_count = tensor_list_.size(),
           .scalars = scalar_list_.data(),
           .scalar_count = scalar_list_.size(),
           .host = host,
           .outputs = outputs_.c_str()};
}

}  // namespace kvgate::harness
