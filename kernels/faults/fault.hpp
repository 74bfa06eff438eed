// The switches of the planted faults. catalogue.json says which reported bug each one re-creates.
#pragma once

namespace kvgate::kernels {

enum class Fault {
  none,

  // The simplest of each kind, to try the harness with.
  table_overread,
  dropped_key,
  scale_off,
  crash,
  hang,

  // The incidents.
  table_on_other_device,
  logits_overhang,
  logits_buffer_regrown,
  logits_buffer_on_first_device,
  tile_page_ids,
  handover_unawaited,
  handover_reused,
  write_order_unchecked,

  // Offsets of 32 bits.
  page_offset_32,
  logits_offset_32,
  logits_page_offset_32,

  // Reads past metadata.
  idle_worker_length,
  empty_prefix_search,
  last_tile_pages,

  // Dead cache that leaks.
  value_tail_loaded,
  window_masked_by_zero,

  // Empty and padded rows.
  empty_row_divided,
  empty_row_unwritten,
  both_states_empty,
  length_unsigned,

  // Merging splits.
  partial_lse_base_2,
  merged_lse_layout,
  splits_staged_once,
  merge_without_max,

  // Workspace and history.
  counters_overlaid,
  padded_grid,
  counter_reset_late,

  // Graphs and streams.
  fresh_metadata,
  staging_rewritten,
  default_stream,

  // Races and hangs.
  hoisted_load,
  query_unawaited,
  divergent_barrier,
  grid_not_resident,

  // Strides and shapes.
  unit_axis_stride,
  unaligned_store,
  one_token_pages,
  value_page_lags,

  // Cache layouts, formats and lists.
  v_with_k_strides,
  dense_rows_assumed,
  chunk_as_window,
  first_head_token_scales,
  first_pool_page_size,
  extra_counts_ignored,
  first_head_pages,
  peak_without_sign,
  page_scores_from_zero,
  unit_offset_dropped,
  padding_skips_q,

  // Numerics and masks.
  fp8_scales_skipped,
  fnuz_as_ocp,
  short_accumulator,
  fp16_accumulator,
  normalised_before_cast,
  causal_draft_mask,

  // Selection.
  threshold_bin_overflow,
  nan_ranks_highest,

  // Recurrent states.
  beta_rounded,
  null_slot_followed,
  padding_clamped,
  softplus_overflow,
  accepted_ignored,
  window_unshifted,
  products_rounded,
  slot_offset_32,

  // Sampling.
  ties_all_kept,
  rows_taken_as_dense,
  last_token_fallback,

  // At values that no suite names.
  pairs_without_tail,
  page_as_tile,
  finite_first_maximum,

  // Placement and launch limits.
  tokens_on_grid_y,
  no_device_guard,
  fixed_shared_memory,
  opt_in_once,

  // Batch invariance.
  splits_from_batch,
  variant_from_longest_query,

  // Speed.
  never_splits,
  splits_frozen,
  generic_selection,
  recompiles,
};

// What one kernel of the library has switched on. A plain value, to be passed to a device.
struct Switches {
  Fault fault = Fault::none;
  bool fixed = false;     // The twin: it takes the fault's path, with the fix.
  float patience = 5.0f;  // Seconds until a hang gives up, so that none holds a device for good.
};

}  // namespace kvgate::kernels
