#include "harness/cases/split.hpp"

#include <algorithm>
#include "harness/tensors/slices.hpp"

namespace kvgate::harness {

Split split_along(const Description& description, const Problem& whole, const SplitAxis& axis,
                  int devices) {
  Split split;
  std::vector<std::map<std::string, Slice>> written;
  for (int device = 0; device < devices; ++device) {
    const Index begin = axis.size * device / devices;
    const Index count = axis.size * (device + 1) / devices - begin;
    if (count == 0) continue;
    auto& shard = split.shards.emplace_back(DevicePart{device, whole}).problem;
    auto& outputs = written.emplace_back();
    for (const Tensor& tensor : whole.tensors) {
      const auto dim = description.tensor(tensor.name)->dim_of(axis.name);
      if (!dim) continue;
      const Index each = tensor.shape[*dim] / axis.size;
      const Slice slice{*dim, begin * each, count * each};
      keep_slice(shard, tensor.name, slice);
      if (whole.buffer_of(tensor).role == Role::output) outputs.emplace(tensor.name, slice);
    }
  }
  split.join = [written](const Problem& joined, const std::vector<Problem>& shards) {
    for (std::size_t i = 0; i < shards.size(); ++i) {
      for (const auto& [name, slice] : written[i]) put_slice(joined, shards[i], name, slice);
    }
  };
  return split;
}

Split whole_on(const Problem& whole, int first, int devices) {
  Split split{.join = [](const Problem& joined, const std::vector<Problem>& shards) {
    for (std::size_t index = 0; index < joined.buffers.size(); ++index) {
      if (joined.buffers[index].role != Role::output) continue;
      const auto* const last = shards.back().buffers[index].host.get();
      for (const auto& [begin, end] : joined.buffers[index].live) {
        std::copy(last + begin, last + end, joined.buffers[index].host.get() + begin);
      }
    }
  }};
  for (int device = first; device < devices; ++device) split.shards.push_back({device, whole});
  return split;
}

}  // namespace kvgate::harness
