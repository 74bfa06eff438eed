// Each planted fault goes wrong on its trigger, where the same kernel without it does not. Whether
// the stock suites find these triggers is what `kvgate faults` tells.
#include <csignal>
#include <deque>

#include "tests/kernels/loaded.hpp"

namespace kvgate::harness {
namespace {

struct Trigger {
  std::string fault;
  std::string id;
  LaunchOptions options = {};
  bool has_twin = false;

  std::string faulty() const { return "faults:" + fault; }
  std::string sound() const { return has_twin ? faulty() + "_fixed" : "faults:none"; }
};

TEST(Triggers, GiveAWrongAnswerOrAnError) {
  const std::vector<Trigger> triggers{
      {"dropped_key", "paged_attention/len=5000,heads=1,kv_heads=1,kv=fp8,data=census"},
      {"scale_off", "mla_decode/len=300"},
      {"logits_offset_32", "paged_mqa_logits/batch=8,len=70,heads=8,views=gapped,order=huge"},
      {"value_tail_loaded", "paged_attention/batch=2,len=1:3,dim=64"},
      {"window_masked_by_zero", "paged_attention/len=40,window=5"},
      {"empty_row_divided", "mla_decode/batch=4,len=9:9:9:0"},
      {"empty_row_unwritten", "mla_decode/batch=4,len=9:9:9:0"},
      {"both_states_empty", "merge_states/batch=40,empty=zero"},
      {"beta_rounded", "delta_rule_decode/heads=2,key_heads=1"},
      {"null_slot_followed", "delta_rule_decode/batch=2,heads=2,key_heads=1,holes=zero"},
      {"padding_clamped", "delta_rule_decode/batch=2,heads=2,key_heads=1,holes=negative"},
      {"softplus_overflow", "delta_rule_decode/heads=8,key_heads=1,value_dim=8,data=extreme"},
      {"accepted_ignored", "delta_rule_decode/tokens=2,heads=2,key_heads=1,drafts=on"},
      {"window_unshifted", "conv_update/tokens=2,channels=64,drafts=on"},
      {"products_rounded", "conv_update/channels=256"},
      {"ties_all_kept", "token_filter/vocab=1000,data=ties"},
      {"rows_taken_as_dense", "token_filter/batch=2,vocab=1000,views=gapped"},
      {"last_token_fallback", "rejection_sampling/batch=24,vocab=999,data=masked,uniforms=edges"},
      {"partial_lse_base_2", "mla_decode/len=90,splits=2"},
      {"merged_lse_layout", "paged_attention/batch=2,len=90,splits=2"},
      {"splits_staged_once", "paged_attention/len=200,dim=64,splits=33"},
      {"merge_without_max", "mla_decode/len=256,splits=2,data=extreme"},
      {"grid_not_resident", "topk/len=5000,tokens=2,k=1024"},
      {"length_unsigned", "topk/batch=2,len=5000:0,tokens=2,k=64"},
      {"threshold_bin_overflow", "topk/len=20000,data=close"},
      {"nan_ranks_highest", "topk/batch=4,len=500,k=64,data=nan"},
      {"value_page_lags", "paged_attention/len=70,dim=256"},
      {"fp8_scales_skipped", "paged_attention/len=20,kv=fp8,q=fp8"},
      {"fnuz_as_ocp", "sparse_mla_decode/len=20,k=16,kv=fnuz"},
      {"short_accumulator",
       "paged_attention/len=131072,heads=1,kv_heads=1,dim=64,kv=fp8,q=fp8,splits=1,data=offset"},
      {"fp16_accumulator",
       "paged_attention/len=8192,heads=1,kv_heads=1,kv=fp16,splits=1,data=flat"},
      {"normalised_before_cast", "paged_attention/len=200,kv=fp8,data=flat"},
      {"causal_draft_mask", "paged_attention/len=20,tokens=4,kv=fp8,mask=full"},
      {"v_with_k_strides", "paged_attention/len=40,cache=unequal"},
      {"dense_rows_assumed", "paged_attention/len=40,cache=packed"},
      {"chunk_as_window", "paged_attention/len=40,chunk=16"},
      {"first_head_token_scales", "paged_attention/len=40,kv=int8_token"},
      {"first_head_pages", "paged_attention/len=400,selected=3"},
      {"first_pool_page_size",
       "sparse_mla_decode/len=400,heads=4,k=8,kv=584,extra_k=8,extra_page=2"},
      {"extra_counts_ignored",
       "sparse_mla_decode/len=40,heads=4,k=8,extra_k=64,counts=on,unused=plausible"},
      {"peak_without_sign", "kv_append/len=40,kv=q4_0"},
      {"page_scores_from_zero", "select_pages/len=4000,data=negative"},
      {"unit_offset_dropped", "norm_rope_append/len=40,norm=gemma"},
      {"padding_skips_q", "norm_rope_append/batch=2,len=40:0"},
      {"pairs_without_tail", "topk/batch=235,len=705,k=705"},
      {"page_as_tile", "paged_attention/page=2048"},
      {"finite_first_maximum", "paged_attention/len=20,scale=0.001,data=extreme"},
      {"tokens_on_grid_y", "mla_decode/len=1,tokens=65536,heads=1"},
      {"handover_unawaited", "paged_attention/len=20", {.poison = 0, .device = 1}, true},
  };
  for (const auto& trigger : triggers) {
    EXPECT_NE(Loaded(trigger.faulty(), trigger.id, "patience=0.01").complaint(trigger.options), "")
        << trigger.fault;
    EXPECT_EQ(Loaded(trigger.sound(), trigger.id).complaint(trigger.options), "") << trigger.fault;
  }
}

TEST(TriggersDeathTest, MeetAGuardPage) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const std::vector<Trigger> triggers{
      {"table_overread", "paged_attention/len=20"},
      {"table_on_other_device",
       "paged_attention/len=20",
       {.device = 1, .misplaced = {{"page_table", 0}}},
       true},
      {"logits_overhang", "paged_mqa_logits/len=128,heads=8,cache=preshuffled", {}, true},
      {"logits_buffer_on_first_device", "paged_mqa_logits/len=64,heads=8", {.device = 1}, true},
      {"tile_page_ids", "mla_decode/batch=64,len=10,page=32,kv=fp8,table=interleaved", {}, true},
      {"page_offset_32", "mla_decode/len=640,order=huge"},
      {"logits_page_offset_32", "paged_mqa_logits/len=640,heads=8,order=huge"},
      {"idle_worker_length", "paged_mqa_logits/len=10,heads=8"},
      {"empty_prefix_search", "paged_mqa_logits/batch=32,len=0,heads=8"},
      {"last_tile_pages", "paged_attention/len=17"},
      {"padded_grid", "paged_attention/len=20,splits=1"},
      {"unit_axis_stride", "paged_attention/len=20,views=fused"},
      {"one_token_pages", "paged_mqa_logits/len=100,heads=8"},
#ifdef __x86_64__
      {"unaligned_store", "kv_append/len=2,kv_heads=1,dim=46"},
#endif
  };
  for (const auto& trigger : triggers) {
    EXPECT_EXIT(Loaded(trigger.faulty(), trigger.id).complaint(trigger.options),
                testing::KilledBySignal(SIGSEGV), "")
        << trigger.fault;
    EXPECT_EQ(Loaded(trigger.sound(), trigger.id).complaint(trigger.options), "") << trigger.fault;
  }
}

TEST(Triggers, AnUncheckedWriteOrderFailsWithoutItsName) {
  const LaunchOptions on_host{.misplaced = {{"dq_write_order", KVGATE_HOST_MEMORY}}};
  const std::string id = "block_sparse_attention/len=20,bundle=ordered";
  EXPECT_EQ(Loaded("faults:write_order_unchecked", id).complaint(on_host),
            "the kernel failed: launch failed: invalid device pointer");
  EXPECT_THAT(Loaded("faults:write_order_unchecked_fixed", id).complaint(on_host),
              testing::HasSubstr("dq_write_order"));
}

// The complaint about the last of these cases, run in turn on one workspace.
std::string after_history(const std::string& spec, const std::vector<std::string>& ids) {
  Loaded loaded(spec, ids.front());
  auto first = loaded.prepare();
  first.workspace_bytes = 1 << 20;
  const Launch owner(loaded.kernel(), first);
  std::string complaint;
  for (const auto& id : ids) {
    complaint = loaded.complaint(loaded.prepare(id), {.workspace = owner.workspace()});
  }
  return complaint;
}

TEST(Triggers, CountersNeedAnEarlierCallOfAnotherKind) {
  const std::string decode = "paged_attention/len=40,splits=2";
  EXPECT_EQ(after_history("faults:counters_overlaid", {decode, decode}), "");
  EXPECT_NE(after_history("faults:counters_overlaid", {decode + ",tokens=2", decode}), "");
  const std::string row = "topk/len=5000,k=64";
  EXPECT_EQ(after_history("faults:counter_reset_late", {row, row}), "");
  EXPECT_NE(after_history("faults:counter_reset_late", {row, row + ",seed=1"}), "");
}

// The complaint about the first of five steps that are queued before any has run.
std::string running_ahead(const std::string& spec) {
  Loaded loaded(spec, "paged_attention/len=30");
  const auto first = loaded.prepare();
  const auto later = loaded.prepare("paged_attention/len=20");
  std::deque<Launch> steps;
  for (int step = 0; step < 5; ++step)
    steps.emplace_back(loaded.kernel(), step == 0 ? first : later);
  for (auto& step : steps) {
    step.plan();
    step.run();
  }
  return loaded.complaint(first, steps.front());
}

TEST(Triggers, StagedInputsAreLostWhenTheHostRunsAhead) {
  EXPECT_NE(running_ahead("faults:staging_rewritten"), "");
  EXPECT_NE(running_ahead("faults:handover_reused"), "");
  EXPECT_EQ(running_ahead("faults:handover_reused_fixed"), "");
}

// The complaint about a graph that is captured on a short request and replayed on a longer one.
std::string after_growth(const std::string& spec) {
  Loaded loaded(spec, "mla_decode/len=60,capacity=128");
  const auto dummy = loaded.prepare();
  const auto grown = loaded.prepare("mla_decode/len=70,capacity=128");
  Launch launch(loaded.kernel(), dummy);
  launch.plan();
  const auto replay = launch.capture();
  launch.load(grown.problem);
  launch.plan();
  replay();
  return loaded.complaint(grown, launch);
}

TEST(Triggers, AGraphKeepsStaleMetadata) {
  EXPECT_NE(after_growth("faults:fresh_metadata"), "");
  EXPECT_EQ(after_growth("faults:none"), "");
}

}  // namespace
}  // namespace kvgate::harness
