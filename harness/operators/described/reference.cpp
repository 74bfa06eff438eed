#include "harness/operators/described/reference.hpp"

#include <cmath>
#include "harness/core/error.hpp"
#include "harness/launch/call.hpp"
#include "harness/tensors/elements.hpp"

namespace kvgate::harness {

std::vector<Array> Reference::call(const Definition& definition, const Problem& problem,
                                   std::vector<Array> arrays, kvgate_step step, bool single) const {
  const auto& name = definition.description.name;
  if (native_ == nullptr) throw BadInput("this process does not have the reference of {}", name);
  std::deque<kvgate_array> natives;
  std::vector<const kvgate_array*> array_list;
  for (Array& array : arrays) {
    auto& [values, bounds] = array.answer;
    bounds.assign(array.written ? std::max<std::size_t>(values.size(), 1) : 0, 0);
    natives.push_back({sizeof(kvgate_array), array.name.c_str(), values.data(),
                       array.written ? bounds.data() : nullptr, array.dtype,
                       static_cast<std::int32_t>(array.shape.size())});
    std::ranges::copy(array.shape, natives.back().shape);
    array_list.push_back(&natives.back());
  }
  // The answer must not depend on a layout or a schedule, so the reference does not see them.
  Problem seen{.op = problem.op, .scalars = problem.scalars};
  for (const Axis& axis : definition.description.axes) {
    if (axis.role >= AxisRole::layout) seen.scalars.erase(axis.name);
  }
  Call scalars(seen, KVGATE_CPU, nullptr);
  const kvgate_reference_call call{sizeof(kvgate_reference_call),
                                   step,
                                   single ? 1 : 0,
                                   array_list.data(),
                                   array_list.size(),
                                   scalars.native().scalars,
                                   scalars.native().scalar_count};
  kvgate_reply reply{sizeof(kvgate_reply)};
  if (native_->reference(native_->context, &call, &reply) != KVGATE_OK) {
    throw BadInput("the reference of {}: {}", name,
                   reply.message != nullptr ? reply.message : "it failed");
  }
  return arrays;
}

double last_place(kvgate_dtype dtype, double value) {
  if (is_integer(dtype)) return 0;
  const Format format = format_of(dtype);
  return 2 * (ref::unit_roundoff(format) * std::abs(value) + ref::underflow_error(format));
}

}  // namespace kvgate::harness
