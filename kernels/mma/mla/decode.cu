#include "attention/output.cuh"
#include "gpu/sm80.cuh"
#include "mma/kernels.hpp"
#include "mma/mla/query.cuh"
#include "split/merge.cuh"
#include "split/planner.cuh"
#include "split/token_runs.cuh"

namespace kvgate::kernels::mma::mla {
namespace {

// The keys of each row, for the planner.
struct RowKeys {
  __device__ RowExtent extent(int row) const {
    const AttentionArgs& args = params.args;
    const int length =
        args.sparse ? static_cast<int>(args.most_keys()) : Row(params, row).keys(args.table);
    return {0, static_cast<int>(divide_up(length, kTileKeys)), length};
  }

  Params params;
};

// Where the merge kernel sends its results.
struct MergedOutput {
  __device__ bool has(int row, int number) const {
    return number < Row(params, row).tokens.count * params.args.heads;
  }

  template <int kQuads>
  __device__ void write(const Merged<kQuads>& merged) const {
    const MergePlace& at = merged.at;
    const Query query(params, Row(params, at.row), at.query);
    attention::write_output(params.args,
                            {query.request, query.token, query.head, at.column, at.spacing},
                            attention::as_partial(merged));
  }

  Params params;
};

}  // namespace

std::size_t workspace_bytes(const AttentionArgs& args, const Context& context) {
  return make_params(args, context.gpu, nullptr).workspace_bytes;
}

void plan(const AttentionArgs& args, const Context& context) {
  const Params params = make_params(args, context.gpu, context.workspace);
  if (params.runs != nullptr)
    launch_list_runs<Sm80>(params.args, params.args.q_tokens, params.runs, context.stream);
  launch_planner(params.schedule, RowKeys{params}, context.stream);
}

void run(const AttentionArgs& args, const Context& context) {
  const Params params = make_params(args, context.gpu, context.workspace);
  if (args.tokens == 0) return;
  if (params.keys == Keys::plain_16bit) {
    launch_plain_16bit(params, context.stream);
  } else if (params.keys == Keys::plain_fp8) {
    launch_plain_fp8(params, context.stream);
  } else {
    launch_packed(params, context.stream);
  }
  launch_merge<Sm80>(params.schedule, MergedOutput{params}, context.gpu.multiprocessors,
                     context.stream);
}

}  // namespace kvgate::kernels::mma::mla
