// What the MLA kernels are launched with.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include "common/attention.hpp"
#include "split/divisor.hpp"
#include "split/opening.hpp"
#include "split/token_runs.hpp"

namespace kvgate::kernels::hopper::mla {

inline constexpr int kTileKeys = 64;
inline constexpr int kFewestQueries = 16;
inline constexpr int kWideQueries = 64;
inline constexpr int kLineBytes = 128;  // Of L2.

// On a plain FP8 cache the weights are FP16. They are 2^this too large, so small ones keep their
// bits.
inline constexpr int kPlainFp8LogPrescale = 7;

// A tile in shared memory is 8 groups of 8 keys. A group is 9 blocks, and a block is 8 swizzled
// rows of 64 16-bit values. So one box of a tensor map fills a group, whatever the page size.
inline constexpr int kGroupRows = 8;
inline constexpr int kBlockColumns = 64;
inline constexpr int kLatentBlocks = mla_latent_dim / kBlockColumns;
inline constexpr int kBlocks = kLatentBlocks + mla_rope_dim / kBlockColumns;

// Where the pieces of split rows meet.
enum class Merging { second_kernel, in_grid, in_cluster };

// A row of the schedule is a request, or one query token of it if sparse, or a run if ragged. Its
// queries are its tokens' heads, and a worker is a team of blocks that each take up to
// `block_queries` of them. A short run begins with padding, which is computed like its first token
// and never written.
struct Params {
  Opening opening;
  const float* cache_scale;  // As in `args`, and like the next few among what is read first.
  int sharers;               // Blocks of a team that share their loads: 1 or 2.
  Merging merging;
  int cluster;      // Blocks that share their loads, or that merge a row.
  int query_share;  // The bytes of `q` that each block brings to L2, if it is small.
  const char* queries;
  int query_bytes;
  Divisor by_team;
  Divisor by_heads, by_tokens, by_page;
  const TokenRun* runs;  // Null unless the batch is ragged.
  int block_queries;
  int row_queries;
  int uneven_keys;  // At a row's end, that only some of its queries may see.
  bool has_counts;  // Of the entries in sparse lists.
  Divisor by_extra_page;
  AttentionArgs args;  // Its q_tokens are those of a run, if there are runs.
  Schedule schedule;
  CUtensorMap cache_map;  // Only if loads_groups().
};

inline bool loads_groups(const AttentionArgs& args) {
  return !args.sparse && args.k.dtype == args.out.dtype && args.table.page_size % kGroupRows == 0;
}

// ptxas 12.8 and 12.9 crash on the wide kernel behind the chunk loader, which then has smaller
// blocks.
inline constexpr bool kHasWideChunks = CUDART_VERSION < 12080 || CUDART_VERSION >= 13000;

inline int most_block_queries(const AttentionArgs& args) {
  const bool chunks = args.k.dtype == args.out.dtype && !loads_groups(args);
  return chunks && !kHasWideChunks ? kWideQueries / 2 : kWideQueries;
}

// Each has a file of its own, to keep rebuilds short.
void launch_groups(const Params& params, cudaStream_t stream);
void launch_chunks(const Params& params, cudaStream_t stream);
void launch_fp8(const Params& params, cudaStream_t stream);
void launch_fp8_queries(const Params& params, cudaStream_t stream);
void launch_packed(const Params& params, cudaStream_t stream);
void launch_plan(const AttentionArgs& args, const Schedule& schedule, TokenRun* runs,
                 cudaStream_t stream);
void launch_merge(const Params& params, cudaStream_t stream);

}  // namespace kvgate::kernels::hopper::mla
