// A problem's tensors and scalars in the form of the C interface.
#pragma once

#include <string>
#include <vector>

#include "harness/tensors/problem.hpp"

namespace kvgate::harness {

inline void place(kvgate_tensor& tensor, int device) {
  tensor.device = device;
  if (device == KVGATE_HOST_MEMORY) tensor.device_type = KVGATE_CPU;
}

// It points into the problem, which must outlive it. Tensors start with no data, on device 0.
class Call {
 public:
  Call(const Problem& problem, kvgate_device_type type, const kvgate_host* host);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  kvgate_call& native() { return call_; }
  // In the problem's order.
  std::vector<kvgate_tensor>& tensors() { return tensors_; }

 private:
  std::string features_;
  std::string outputs_;
  std::vector<kvgate_tensor> tensors_;
  std::vector<kvgate_scalar> scalars_;
  std::vector<const kvgate_tensor*> tensor_list_;
  std::vector<const kvgate_scalar*> scalar_list_;
  kvgate_call call_{};
};

}  // namespace kvgate::harness
