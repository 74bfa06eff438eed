// The arguments of topk as plain values, and their validation. Strides are in elements.
#pragma once

#include <string>

#include "common/numbers.hpp"
#include "common/reader.hpp"

namespace kvgate::kernels {

// Integers in the order of the scores, with NaN lowest and the two zeros equal.
KVGATE_PORTABLE uint32_t rank_of(float score) {
  if (score != score) return 0;
  const uint32_t bits = score == 0 ? 0 : to_bits(score);
  return bits > magnitude_mask ? ~bits : bits | ~magnitude_mask;
}

struct TopkArgs {
  int device = 0;
  int rows = 0;
  int max_len = 0;
  int k = 0;

  const float* logits = nullptr;
  int64_t logits_stride = 0;
  const int32_t* lengths = nullptr;  // May be negative.
  int32_t* indices = nullptr;
  int64_t indices_stride = 0;

  const int32_t* page_table = nullptr;  // Null without page_lookup.
  int64_t table_stride = 0;
  int rows_per_request = 1;
  int page_size = 1;

  KVGATE_PORTABLE int length(int row) const { return lengths[row] > 0 ? lengths[row] : 0; }

  KVGATE_PORTABLE const float* scores(int row) const { return logits + row * logits_stride; }
  KVGATE_PORTABLE int32_t* chosen(int row) const { return indices + row * indices_stride; }

  // What is written for a chosen position.
  KVGATE_PORTABLE int32_t index_of(int row, int position) const {
    if (page_table == nullptr) return position;
    const int32_t* pages = page_table + row / rows_per_request * table_stride;
    return pages[position / page_size] * page_size + position % page_size;
  }
};

inline TopkArgs read_topk(const Call& call) {
  Reader reader(call);
  const Tensor logits = reader.tensor("logits", KVGATE_F32, {"rows", "columns"});
  const Tensor lengths = reader.tensor("lengths", KVGATE_I32, {"rows"});
  const Tensor indices = reader.tensor("indices", KVGATE_I32, {"rows", "k"});
  const bool lookup = call.uses("page_lookup");
  if (lookup) reader.tensor("page_table", KVGATE_I32, {"batch", "width"});

  TopkArgs args;
  args.device = reader.finish();
  args.rows = reader.size("rows");
  args.max_len = reader.size("columns");
  args.k = reader.size("k");
  args.logits = logits.data<float>();
  args.logits_stride = logits.stride(0);
  args.lengths = lengths.data<int32_t>();
  args.indices = indices.data<int32_t>();
  args.indices_stride = indices.stride(0);
  if (!lookup) return args;

  const int batch = reader.size("batch");
  if (batch < 1 || args.rows % batch != 0) {
    throw Refusal("page_table", "expected a batch that divides the " + std::to_string(args.rows) +
                                    " rows of logits, got " + std::to_string(batch));
  }
  args.page_table = call.tensor("page_table").data<int32_t>();
  args.table_stride = call.tensor("page_table").stride(0);
  args.rows_per_request = args.rows / batch;
  args.page_size = reader.integer("page_size", 1);
  return args;
}

}  // namespace kvgate::kernels
