#include "faults/attention/attention.hpp"

#include <utility>

#include "common/check_tables.hpp"
#include "common/features.hpp"
#include "common/read_attention.hpp"
#include "faults/attention/attend.hpp"
#include "faults/runtime/buffer.hpp"

namespace KVGATE_FAULTS {
namespace {

// Whether a framework would call q contiguous: the strides of size-1 axes do not count.
bool is_contiguous_decode(const AttentionArgs& args) {
  return args.q_tokens == 1 && args.q_indptr == nullptr && args.q.head_stride == args.qk_dim &&
         (args.batch == 1 || args.q.batch_stride == int64_t{args.heads} * args.qk_dim);
}

void misread_caches(Fault fault, AttentionArgs& args) {
  if (fault == Fault::v_with_k_strides) {
    args.v.token_stride = args.k.token_stride;
    args.v.head_stride = args.k.head_stride;
  }
  for (Cache* cache : {&args.k, &args.v}) {
    if (fault == Fault::first_head_token_scales) cache->packing.scale_rows.head_stride = 0;
    if (fault == Fault::dense_rows_assumed && cache->packing.group == 0 &&
        cache->head_stride < cache->token_stride) {
      cache->head_stride = cache->dim;
    }
  }
  if (fault == Fault::chunk_as_window && args.chunk > 0) args.window = std::exchange(args.chunk, 0);
  if (fault == Fault::first_pool_page_size) args.extra.page_size = args.table.page_size;
  if (fault == Fault::extra_counts_ignored) args.extra.slots.counts = nullptr;
  if (fault == Fault::first_head_pages) args.selected.head_stride = 0;
}

// The faults that take the arguments for something that they are not.
void misread(AttentionJob& job) {
  AttentionArgs& args = job.args;
  misread_caches(job.fault, args);
  if (job.fault == Fault::scale_off) args.scale *= 1.02f;
  if (job.fault == Fault::unit_axis_stride && is_contiguous_decode(args)) {
    args.q.head_stride = args.q.token_stride / args.heads;
  }
  if (job.fault == Fault::fp8_scales_skipped && job.fp8_queries()) args.k.scale = args.v.scale = {};
  if (job.fault == Fault::fnuz_as_ocp && args.k.dtype == KVGATE_E4M3_FNUZ) {
    args.k.dtype = args.v.dtype = KVGATE_E4M3;
  }
  constexpr int small_variant_rows = 32;
  if (job.fault == Fault::causal_draft_mask && job.fp8_cache() &&
      args.q_tokens * args.group() <= small_variant_rows) {
    args.tree_mask = nullptr;
  }
}

// A slice of 64 values of each of a page's keys must fit in a block's shared memory.
void stage_whole_page(const AttentionArgs& args) {
  constexpr int64_t slice_bytes = 128;
  constexpr int64_t most_shared_bytes = int64_t{227} << 10;
  if (args.table.page_size * slice_bytes > most_shared_bytes) launch_failed("out of shared memory");
}

// The faults of choosing a variant.
void choose_variant(AttentionJob& job) {
  // Never splitting is also how a kernel keeps a row's bits apart from its batch.
  const bool unsplit =
      job.fault == Fault::never_splits || job.fault == Fault::variant_from_longest_query;
  if (unsplit && job.args.splits == 0) job.schedule.splits = 1;
  constexpr int prefill_tokens = 128;
  if (job.fault == Fault::variant_from_longest_query && job.args.q_tokens > prefill_tokens) {
    job.step_keys = partition_keys / 2;
  }
}

// The arithmetic that the real kernel would declare, so that only its bug is held against it.
std::string arithmetic_of(const AttentionJob& job) {
  if (job.fault == Fault::short_accumulator && job.fp8_queries()) {
    return "arithmetic=fp8_tensor_core";
  }
  if (job.fault == Fault::normalised_before_cast && job.fp8_cache()) return "probabilities=e4m3";
  if (job.fault == Fault::fp16_accumulator) return "arithmetic=tensor_core";
  return "";
}

}  // namespace

Schedule schedule_for(const AttentionArgs& args) {
  constexpr SplitPolicy policy{
      .tile_heads = tile_heads, .enough_tasks = team::on_cuda ? 1024 : 32, .fewest_keys = 256};
  return make_schedule(args, policy, nullptr);
}

AttentionJob Attention::describe(const Call& call) const {
  AttentionJob job{switches(), read_attention(call, unplaced_tensor())};
  if (job.args.v_dim > largest_v_dim || job.args.qk_dim > largest_qk_dim) {
    throw Unsupported("the head dim must be at most 512, or 576 for K alone");
  }
  job.schedule = schedule_for(job.args);
  choose_variant(job);
  misread(job);
  job.schedule.partials = in_workspace<float>(call, aligned_bytes(own_bytes(call, job)));
  return job;
}

Needs Attention::query(const Call& call) {
  const AttentionJob job = describe(call);
  return {aligned_bytes(own_bytes(call, job)) + job.schedule.workspace_bytes(job.args),
          arithmetic_of(job)};
}

void Attention::plan(const Call& call) {
  const AttentionJob job = describe(call);
  check_tables(call, job.args);
  on_plan(call, job);
}

void Attention::run(const Call& call) {
  AttentionJob job = describe(call);
  const AttentionArgs& args = job.args;
  Queue queue = queue_of(call, args.device);
  if (has(Fault::default_stream)) queue.stream = nullptr;
  if (has(Fault::no_device_guard)) queue.device = call.host().current_device();
  crash_or_hang(queue);
  before_launch(call, job);

  const int64_t rows = args.tokens * args.heads;
  Blocks blocks{block_count(job), rows * args.most_keys() * args.qk_dim};
  if (has(Fault::fixed_shared_memory)) blocks.shared_bytes = 102400;
  if (has(Fault::page_as_tile)) stage_whole_page(args);
  launch(queue, blocks, Attend{job});

  const int64_t merge_work = rows * job.schedule.splits * args.v_dim;
  if (has(Fault::tokens_on_grid_y)) {
    launch(queue, {args.heads, merge_work, args.tokens}, MergeSplits{job});
  } else if (job.schedule.splits > 1) {
    launch(queue, {rows, merge_work}, MergeSplits{job});
  }
}

Claims paged_attention_claims() {
  return {"paged_attention", features::paged_attention, "arithmetic=fp32,determinism=rerun"};
}

Claims mla_decode_claims() {
  return {"mla_decode", features::mla_decode, "arithmetic=fp32,determinism=rerun"};
}

namespace {

const bool attention_planted = [] {
  const Claims paged = paged_attention_claims();
  const Claims mla = mla_decode_claims();
  const Claims sparse{"sparse_mla_decode", features::sparse_mla_decode, mla.declaration};
  const std::string invariant = "arithmetic=fp32,determinism=batch_invariant";

  for (const Claims& claims : {paged, mla}) {
    plant<Attention>(claims,
                     {KVGATE_FAULT(none), KVGATE_FAULT(table_overread), KVGATE_FAULT(dropped_key),
                      KVGATE_FAULT(scale_off), KVGATE_FAULT(crash), KVGATE_FAULT(hang)});
  }
  plant<Attention>(paged, {KVGATE_FAULT(last_tile_pages), KVGATE_FAULT(value_tail_loaded),
                           KVGATE_FAULT(window_masked_by_zero), KVGATE_FAULT(merged_lse_layout),
                           KVGATE_FAULT(splits_staged_once), KVGATE_FAULT(default_stream),
                           KVGATE_FAULT(unit_axis_stride), KVGATE_FAULT(value_page_lags),
                           KVGATE_FAULT(fp8_scales_skipped), KVGATE_FAULT(short_accumulator),
                           KVGATE_FAULT(fp16_accumulator), KVGATE_FAULT(normalised_before_cast),
                           KVGATE_FAULT(causal_draft_mask), KVGATE_FAULT(no_device_guard),
                           KVGATE_FAULT(never_splits)});
  plant<Attention>(paged, {KVGATE_FAULT(v_with_k_strides), KVGATE_FAULT(dense_rows_assumed),
                           KVGATE_FAULT(chunk_as_window), KVGATE_FAULT(first_head_token_scales),
                           KVGATE_FAULT(first_head_pages), KVGATE_FAULT(page_as_tile),
                           KVGATE_FAULT(finite_first_maximum)});
  plant<Attention>(paged.declaring(invariant), {KVGATE_FAULT(variant_from_longest_query)});
  plant<Attention>(mla, {KVGATE_FAULT(tile_page_ids), KVGATE_TWIN(tile_page_ids),
                         KVGATE_FAULT(page_offset_32), KVGATE_FAULT(empty_row_divided),
                         KVGATE_FAULT(empty_row_unwritten), KVGATE_FAULT(partial_lse_base_2),
                         KVGATE_FAULT(merge_without_max), KVGATE_FAULT(tokens_on_grid_y)});
  plant<Attention>(
      sparse, {KVGATE_FAULT(none), KVGATE_FAULT(fnuz_as_ocp), KVGATE_FAULT(first_pool_page_size),
               KVGATE_FAULT(extra_counts_ignored)});
  plant<Attention>(sparse.declaring(invariant), {KVGATE_FAULT(splits_from_batch)});
  if (team::on_cuda) {
    plant<Attention>(paged, {KVGATE_FAULT(divergent_barrier)});
    plant<Attention>(mla, {KVGATE_FAULT(fixed_shared_memory)});
  }
  return true;
}();

}  // namespace
}  // namespace KVGATE_FAULTS
