#include "recurrent/params.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <string>

namespace kvgate::kernels::recurrent::tuned {
namespace {

constexpr int kVectorBytes = 16;
constexpr int kTokenBytes = 2;

void require_vectors(const char* name, const void* data, kvgate_dtype dtype,
                     std::initializer_list<int64_t> strides) {
  auto bits = reinterpret_cast<uintptr_t>(data);
  for (const int64_t stride : strides) bits |= stride * float_bytes(dtype);
  if (bits % kVectorBytes == 0) return;
  throw Unsupported(std::string("needs each row of ") + name + " to be aligned to 16 bytes");
}

Rows rows_of(const char* name, const TokenRows& rows) {
  const auto bytes = [&](int64_t stride) {
    if (std::abs(stride) <= INT32_MAX / kTokenBytes) return static_cast<int>(stride * kTokenBytes);
    throw Unsupported(std::string("needs the strides of ") + name + " to be under 2 GiB");
  };
  return {static_cast<char*>(rows.data), bytes(rows.outer_stride), bytes(rows.token_stride),
          bytes(rows.head_stride)};
}

Rows vectors_of(const char* name, const TokenRows& rows) {
  require_vectors(name, rows.data, rows.dtype,
                  {rows.outer_stride, rows.token_stride, rows.head_stride});
  return rows_of(name, rows);
}

int64_t line_stride_of(const Pool& pool) {
  return pool.column_stride == 1 ? pool.row_stride : pool.column_stride;
}

Step with_supported_state(const MatrixStep& step) {
  step.require_columns();
  if (step.rows <= 0 || step.rows % 8 != 0 || step.columns <= 0 || step.columns % 8 != 0) {
    throw Unsupported("needs both sides of a state to be multiples of 8, not " +
                      std::to_string(step.rows) + " and " + std::to_string(step.columns));
  }
  const Pool& pool = step.pool;
  if (pool.column_stride != 1 && pool.row_stride != 1)
    throw Unsupported("needs one of the last two axes of state_cache to be contiguous");
  if (std::abs(line_stride_of(pool)) * float_bytes(pool.dtype) > INT32_MAX)
    throw Unsupported("needs the rows and columns of a state to be under 2 GiB apart");
  require_vectors("state_cache", pool.data, pool.dtype,
                  {pool.slot_stride, pool.head_stride, line_stride_of(pool)});
  if (step.heads > kMostGridSide)
    throw Unsupported("needs at most " + std::to_string(kMostGridSide) + " heads");
  return static_cast<const Step&>(step);
}

int lanes_log2(int columns) {
  constexpr int kLeastLanes = kThreads * kOwnRows / kMostBlockRows;
  return std::bit_width(static_cast<unsigned>(std::max(columns / kOwnColumns, kLeastLanes) - 1));
}

}  // namespace

Params::Params(const MatrixStep& step, const Gates& gates)
    : heads(step.heads),
      step(with_supported_state(step)),
      rows(step.rows),
      columns(step.columns),
      line_bytes(static_cast<int>(line_stride_of(step.pool) * float_bytes(step.pool.dtype))),
      row_lanes_log2(lanes_log2(step.columns)),
      group(std::max(step.group, 1)),
      key(vectors_of(gates.rule == Rule::ssm ? "b" : "k", step.key)),
      query(vectors_of(gates.rule == Rule::ssm ? "c" : "q", step.query)),
      value(vectors_of(gates.rule == Rule::ssm ? "x" : "v", step.value)),
      out(vectors_of("out", step.out)),
      gates(gates) {}

Params::Params(const DeltaRule& args)
    : Params(args, {.rule = args.channel_decay ? Rule::channel_decay : Rule::head_decay,
                    .beta_scale = args.beta_scale,
                    .lower_bound = args.lower_bound,
                    .query_scale = args.scale,
                    .step = args.channel_decay ? vectors_of("a", args.a) : rows_of("a", args.a),
                    .step_bias = args.dt_bias,
                    .rate = args.a_log,
                    .beta = rows_of("b", args.b)}) {}

Params::Params(const Ssm& args)
    : Params(args, {.rule = Rule::ssm,
                    .step = rows_of("dt", args.dt),
                    .step_bias = args.dt_bias,
                    .rate = args.a,
                    .skip = args.d,
                    .output = vectors_of("z", args.z)}) {}

}  // namespace kvgate::kernels::recurrent::tuned
