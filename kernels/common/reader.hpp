// Takes tensors from a call, and refuses by name one of the wrong dtype, shape or device.
#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "common/portable.hpp"
#include "kvgate/kernel.hpp"

namespace kvgate::kernels {

inline std::string dtype_name(int dtype) {
  constexpr std::array names{"FP32",      "FP16",  "BF16",  "E4M3", "E5M2",
                             "E4M3 FNUZ", "int32", "int64", "uint8"};
  return static_cast<std::size_t>(dtype) < names.size() ? names[dtype] : "an unknown dtype";
}

// The tokens in a page of bytes.
inline int packed_page_size(const Tensor& cache, int token_bytes) {
  if (cache.shape(1) <= 0 || cache.shape(1) % token_bytes != 0) {
    throw Refusal(cache.name(), "expected pages of a multiple of " + std::to_string(token_bytes) +
                                    " bytes, to match q, got " + std::to_string(cache.shape(1)));
  }
  return static_cast<int>(cache.shape(1) / token_bytes);
}

// What an axis must measure: a number, or a named size on which all tensors agree, plus `extra`.
struct Extent {
  Extent(int fixed) : extra(fixed) {}
  Extent(const char* size, int extra = 0) : size(size), extra(extra) {}
  static Extent any() { return -1; }

  std::string_view size;
  int extra;
};

class Reader {
 public:
  // The tensor named `unplaced`, if any, is accepted on any device or on the host.
  explicit Reader(const Call& call, std::string_view unplaced = {})
      : call_(call), unplaced_(unplaced) {}

  const Call& call() const { return call_; }

  // Its named sizes and its device are trustworthy only after finish().
  Tensor tensor(std::string_view name, kvgate_dtype dtype, std::initializer_list<Extent> shape) {
    const Tensor found = call_.tensor(name);
    if (found.dtype() != dtype) {
      throw Refusal(name, "expected " + dtype_name(dtype) + ", got " + dtype_name(found.dtype()));
    }
    if (found.rank() != static_cast<int>(shape.size())) {
      throw Refusal(name, "expected " + std::to_string(shape.size()) + " axes, got " +
                              std::to_string(found.rank()));
    }
    if (name != unplaced_) place(found);
    int axis = 0;
    for (const Extent& extent : shape) measure(found, axis++, extent);
    return found;
  }

  // A tensor that the call has only with `feature`; null without.
  template <class T>
  const T* optional(std::string_view feature, std::string_view name, kvgate_dtype dtype,
                    std::initializer_list<Extent> shape) {
    return call_.uses(feature) ? tensor(name, dtype, shape).template data<const T>() : nullptr;
  }

  // An integer scalar within [least, most].
  int integer(std::string_view name, int64_t least, int64_t most = INT32_MAX) const {
    const int64_t value = call_.integer(name);
    if (value < least || value > most) {
      throw Refusal(name, "expected " + std::to_string(least) + " to " + std::to_string(most) +
                              ", got " + std::to_string(value));
    }
    return static_cast<int>(value);
  }

  // Records that an argument has this value for a named size.
  void vote(std::string_view argument, std::string_view size, int64_t value) {
    votes_.push_back({argument, size, value});
  }

  // Refuses the argument that disagrees with most others, so that a wrong q is blamed on q.
  // Returns the device of them all.
  int finish() const {
    for (const Vote& vote : votes_) {
      const Vote& usual = majority(vote.size);
      if (vote.value == usual.value) continue;
      const std::string size(vote.size);
      throw Refusal(vote.argument, "expected " + size + " " + std::to_string(usual.value) +
                                       " as for " + std::string(usual.argument) + ", got " + size +
                                       " " + std::to_string(vote.value));
    }
    return size(device_size);
  }

  int size(std::string_view name) const { return static_cast<int>(majority(name).value); }

 private:
  struct Vote {
    std::string_view argument;
    std::string_view size;
    int64_t value;
  };

  static constexpr std::string_view device_size = "device";

  void place(const Tensor& tensor) {
    if (tensor.device() == KVGATE_HOST_MEMORY) {
      throw Refusal(tensor.name(), "expected it on a device, got host memory");
    }
    vote(tensor.name(), device_size, tensor.device());
  }

  void measure(const Tensor& tensor, int axis, const Extent& extent) {
    if (!extent.size.empty()) {
      vote(tensor.name(), extent.size, tensor.shape(axis) - extent.extra);
    } else if (extent.extra >= 0 && tensor.shape(axis) != extent.extra) {
      throw Refusal(tensor.name(), "expected axis " + std::to_string(axis) + " to be " +
                                       std::to_string(extent.extra) + ", got " +
                                       std::to_string(tensor.shape(axis)));
    }
  }

  // The earliest vote wins a tie.
  const Vote& majority(std::string_view size) const {
    // Counting takes long, and a valid call needs none.
    const auto first = std::find_if(votes_.begin(), votes_.end(),
                                    [&](const Vote& vote) { return vote.size == size; });
    const auto differs = [&](const Vote& vote) {
      return vote.value != first->value && vote.size == size;
    };
    if (first != votes_.end() && std::none_of(first, votes_.end(), differs)) return *first;
    const auto support = [&](const Vote& vote) {
      return std::count_if(votes_.begin(), votes_.end(), [&](const Vote& other) {
        return vote.size == size && other.size == size && other.value == vote.value;
      });
    };
    return *std::max_element(votes_.begin(), votes_.end(),
                             [&](const Vote& a, const Vote& b) { return support(a) < support(b); });
  }

  Call call_;
  std::string_view unplaced_;
  std::vector<Vote> votes_;
};

}  // namespace kvgate::kernels
