#include "recurrent/params.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <string>

namespace kvgate::kernels::recurrent::tuned {
namespace {

constexpr int kVectorBytes = 16;

void require_vectors(const char* name, const void* data, kvgate_dtype dtype,
                     std::initializer_list<int64_t> strides) {
  auto bits = reinterpret_cast<uintptr_t>(data);
  for (const int64_t stride : strides) bits |= stride * float_bytes(dtype);
  if (bits % kVectorBytes == 0) return;
  throw Unsupported(std::string("needs each row of ") + name + " to be aligned to 16 bytes");
}

void require_vectors(const char* name, const TokenRows& rows) {
  require_vectors(name, rows.data, rows.dtype,
                  {rows.outer_stride, rows.token_stride, rows.head_stride});
}

int64_t line_stride_of(const Pool& pool) {
  return pool.column_stride == 1 ? pool.row_stride : pool.column_stride;
}

MatrixStep with_supported_state(const MatrixStep& step) {
  step.require_columns();
  if (step.rows <= 0 || step.rows % 8 != 0 || step.columns <= 0 || step.columns % 8 != 0) {
    throw Unsupported("needs both sides of a state to be multiples of 8, not " +
                      std::to_string(step.rows) + " and " + std::to_string(step.columns));
  }
  const Pool& pool = step.pool;
  if (pool.column_stride != 1 && pool.row_stride != 1)
    throw Unsupported("needs one of the last two axes of state_cache to be contiguous");
  if (std::abs(line_stride_of(pool)) > INT32_MAX / std::max(step.rows, step.columns))
    throw Unsupported("needs one head's state to span under 2^31 elements");
  require_vectors("state_cache", pool.data, pool.dtype,
                  {pool.slot_stride, pool.head_stride, line_stride_of(pool)});
  require_vectors("out", step.out);
  return step;
}

int lanes_log2(int columns) {
  constexpr int kLeastLanes = kThreads * kOwnRows / kMostBlockRows;
  return std::bit_width(static_cast<unsigned>(std::max(columns / kOwnColumns, kLeastLanes) - 1));
}

}  // namespace

Params::Params(const MatrixStep& step, const Gates& gates)
    : step(with_supported_state(step)),
      gates(gates),
      line_stride(static_cast<int>(line_stride_of(step.pool))),
      row_lanes_log2(lanes_log2(step.columns)),
      tiles(static_cast<int>(divide_up(step.rows, block_rows()))),
      heads(std::max(step.heads, 1)),
      group(std::max(step.group, 1)) {
  if (blocks() > INT32_MAX) throw Unsupported("needs the batch to fit in 2^31 blocks");
}

Params::Params(const DeltaRule& args)
    : Params(args, {.rule = args.channel_decay ? Rule::channel_decay : Rule::head_decay,
                    .step = args.a,
                    .step_bias = args.dt_bias,
                    .rate = args.a_log,
                    .beta = args.b,
                    .beta_scale = args.beta_scale,
                    .lower_bound = args.lower_bound,
                    .query_scale = args.scale}) {
  require_vectors("q", args.query);
  require_vectors("k", args.key);
  require_vectors("v", args.value);
  if (args.channel_decay) require_vectors("a", args.a);
}

Params::Params(const Ssm& args)
    : Params(args, {.rule = Rule::ssm,
                    .step = args.dt,
                    .step_bias = args.dt_bias,
                    .rate = args.a,
                    .skip = args.d,
                    .output = args.z}) {
  require_vectors("x", args.value);
  require_vectors("b", args.key);
  require_vectors("c", args.query);
  require_vectors("z", args.z);
}

}  // namespace kvgate::kernels::recurrent::tuned
