// The arguments of merge_states as plain values, and their validation. Strides are in elements.
#pragma once

#include "common/read_cache.hpp"
#include "common/split.hpp"

namespace kvgate::kernels {

// A row is one head of one request.
struct MergeArgs {
  int device = 0;
  int parts = 0;
  int batch = 0;
  int heads = 0;
  int dim = 0;

  // Their batch axis is the part, and their token axis the request.
  HeadRows partial_out, partial_lse, out, lse;

  KVGATE_PORTABLE int64_t rows() const { return int64_t{batch} * heads; }

  KVGATE_PORTABLE int64_t offset(const HeadRows& tensor, int part, int64_t row) const {
    return tensor.offset(part, static_cast<int>(row / heads), static_cast<int>(row % heads));
  }

  KVGATE_PORTABLE Mass mass(int part, int64_t row) const {
    const float part_lse = load(partial_lse.data, KVGATE_F32, offset(partial_lse, part, row));
    return {part_lse, part_lse == -INFINITY ? 0.0f : 1.0f};
  }
  KVGATE_PORTABLE Mass total_mass(int64_t row) const {
    return sum_masses(parts, [&](int part) { return mass(part, row); });
  }

  // Zero for an empty part, whose output may be NaN and must then be left unread.
  KVGATE_PORTABLE float weight(int part, int64_t row, Mass total) const {
    const Mass own = mass(part, row);
    return own.sum == 0 ? 0.0f : own.factor(total.max) / total.sum;
  }

  KVGATE_PORTABLE float partial(int part, int64_t row, int d) const {
    return load(partial_out.data, partial_out.dtype, offset(partial_out, part, row) + d);
  }
  KVGATE_PORTABLE void store_out(int64_t row, int d, float value) const {
    store(out.data, out.dtype, offset(out, 0, row) + d, value);
  }
  KVGATE_PORTABLE void store_lse(int64_t row, Mass total) const {
    if (lse.data == nullptr) return;
    store(lse.data, KVGATE_F32, offset(lse, 0, row), total.max + logf(total.sum));
  }
};

inline MergeArgs read_merge(const Call& call) {
  const auto partial_rows = [](const Tensor& tensor) {
    return HeadRows{tensor.data(), tensor.dtype(), tensor.stride(0), tensor.stride(1),
                    tensor.stride(2)};
  };
  const auto merged_rows = [](const Tensor& tensor) {
    return HeadRows{tensor.data(), tensor.dtype(), 0, tensor.stride(0), tensor.stride(1)};
  };
  const kvgate_dtype partial_dtype = call.uses("fp32_partials") ? KVGATE_F32 : half_dtype(call);

  Reader reader(call);
  MergeArgs args;
  args.partial_out = partial_rows(
      reader.tensor("partial_out", partial_dtype, {"parts", "batch", "heads", "head dim"}));
  args.partial_lse =
      partial_rows(reader.tensor("partial_lse", KVGATE_F32, {"parts", "batch", "heads"}));
  args.out = merged_rows(reader.tensor("out", half_dtype(call), {"batch", "heads", "head dim"}));
  if (call.find("lse"))
    args.lse = merged_rows(reader.tensor("lse", KVGATE_F32, {"batch", "heads"}));
  args.device = reader.finish();
  args.parts = reader.size("parts");
  args.batch = reader.size("batch");
  args.heads = reader.size("heads");
  args.dim = reader.size("head dim");
  return args;
}

}  // namespace kvgate::kernels
