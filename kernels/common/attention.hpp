// The arguments of paged_attention, mla_decode, sparse_mla_decode and block_sparse_attention, which
// are one computation over different keys. Plain values, to be passed to a device. Strides are in
// elements, and a pointer is null where its feature is off (and always in query).
// read_attention.hpp fills them.
#pragma once

#include "common/cache.hpp"

namespace kvgate::kernels {

inline constexpr int mla_latent_dim = 512;
inline constexpr int mla_rope_dim = 64;
inline constexpr int most_splits = 256;

// q, out or lse. With ragged_q the batch stride is 0 and tokens count from the batch's first.
struct HeadRows {
  void* data = nullptr;
  kvgate_dtype dtype = KVGATE_F32;
  int64_t batch_stride = 0;
  int64_t token_stride = 0;
  int64_t head_stride = 0;

  KVGATE_PORTABLE int64_t offset(int request, int token, int head) const {
    return request * batch_stride + token * token_stride + head * head_stride;
  }
};

// Those that the tuned kernels have paths of their own for.
enum class CacheFormat { plain, mla_656, mla_584 };

// A dense, interleaved or CSR table.
struct PageTable {
  const int32_t* pages = nullptr;    // page_table, or page_indices
  const int32_t* lengths = nullptr;  // lengths, or last_page_len
  const int32_t* indptr = nullptr;
  int64_t row_stride = 0;
  int64_t v_offset = 0;  // From a K page's entry to its V page's; 0 unless interleaved.
  int width = 0;         // W, or max_pages
  int page_size = 1;

  KVGATE_PORTABLE const int32_t* row(int request) const {
    return pages + (indptr != nullptr ? indptr[request] : request * row_stride);
  }
  KVGATE_PORTABLE int length(int request) const {
    if (indptr == nullptr) return lengths[request];
    const int count = indptr[request + 1] - indptr[request];
    return count == 0 ? 0 : (count - 1) * page_size + lengths[request];
  }
};

// sparse_mla_decode's indices, which stand in for the page table.
struct SlotLists {
  const int32_t* data = nullptr;
  int64_t batch_stride = 0;
  int64_t token_stride = 0;
  int count = 0;
  const int32_t* counts = nullptr;  // Of each request, if its lists are shorter.

  KVGATE_PORTABLE const int32_t* row(int request, int token) const {
    return data + request * batch_stride + token * token_stride;
  }
  KVGATE_PORTABLE int length(int request) const {
    return counts != nullptr ? counts[request] : count;
  }
};

// A second pool of sparse_mla_decode, with lists of its own.
struct ExtraPool {
  Cache cache;
  SlotLists slots;
  int page_size = 1;
};

// The pages of its request that a query attends to, for each KV head.
struct SelectedPages {
  const int32_t* data = nullptr;
  int64_t head_stride = 0;
  int64_t token_stride = 0;
  int count = 0;
};

// One tensor of block_sparse_attention's bundle. A broadcast axis has stride 0.
struct BlockRows {
  const int32_t* data = nullptr;
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t block_stride = 0;

  KVGATE_PORTABLE const int32_t* row(int request, int head, int q_block) const {
    return data + request * batch_stride + head * head_stride + q_block * block_stride;
  }
};

struct BlockList {
  BlockRows counts, indices;
};

struct BlockLists {
  BlockList mask, full;
  int q_block = 1;
  int kv_block = 1;
  int width = 0;  // Nb
};

// A request's query tokens within q, out and lse.
struct TokenRange {
  int first;
  int count;
};

struct AttentionArgs {
  int device = 0;
  int batch = 0;
  int q_tokens = 0;    // Sq, or max_q_tokens
  int64_t tokens = 0;  // Of the whole batch: B * Sq, or T
  int heads = 0;
  int kv_heads = 1;
  int qk_dim = 0;
  int v_dim = 0;
  int pool_pages = 0;
  int splits = 0;  // 0 is automatic.

  HeadRows q, out, lse;
  Scale q_scale;
  const int32_t* q_indptr = nullptr;

  CacheFormat format = CacheFormat::plain;
  bool v_is_k = false;  // MLA: V is the first v_dim values of K.
  Cache k, v;
  PageTable table;  // When sparse, only its page size is set.
  bool sparse = false;
  SlotLists slots;
  bool block_sparse = false;  // Request b has page b, and the page size is L.
  BlockLists blocks;

  float scale = 1.0f;
  float softcap = 0.0f;  // 0 is off.
  int window = 0;        // 0 is off.
  const float* sinks = nullptr;
  const float* alibi_slopes = nullptr;
  const uint8_t* tree_mask = nullptr;  // [batch, q_tokens, q_tokens]

  int chunk = 0;  // 0 is off.
  SelectedPages selected;
  ExtraPool extra;

  // A hint that the requests begin with the same pages. The tuned paged_attention then finds how
  // many, and reads them once for the batch, at the cost of two more launches.
  bool shares_prefix = false;

  // For a call that has these features but not yet their pointers.
  bool will_be_ragged = false;
  bool will_have_tree = false;
  bool will_have_alibi = false;
  KVGATE_PORTABLE bool is_ragged() const { return q_indptr != nullptr || will_be_ragged; }
  KVGATE_PORTABLE bool has_tree() const { return tree_mask != nullptr || will_have_tree; }
  bool has_alibi() const { return alibi_slopes != nullptr || will_have_alibi; }

  // Of MLA: whether rows have 512 + 64 values or a CacheFormat, and whether a second pool's do too.
  bool has_usual_latents() const {
    return format != CacheFormat::plain ||
           (v_dim == mla_latent_dim && qk_dim == mla_latent_dim + mla_rope_dim);
  }
  bool pools_are_alike() const {
    const Packing &first = k.packing, &second = extra.cache.packing;
    return extra.slots.count == 0 || (extra.cache.dtype == k.dtype && second.group == first.group &&
                                      second.coding == first.coding && second.rope == first.rope);
  }

  // A sparse query's keys are those of its first list, and then those of its second.
  KVGATE_PORTABLE int listed_keys(int request) const {
    return slots.length(request) + extra.slots.length(request);
  }

  KVGATE_PORTABLE int group() const { return heads / kv_heads; }

  // No request has more keys. Known without reading device memory.
  KVGATE_PORTABLE int64_t most_keys() const {
    if (block_sparse) return table.page_size;
    return sparse ? slots.count + extra.slots.count : int64_t{table.width} * table.page_size;
  }

  // How many entries of the page table, or of the first lists, exist whatever the lengths are.
  int64_t known_entries() const {
    if (sparse)
      return (batch - 1) * slots.batch_stride + (q_tokens - 1) * slots.token_stride + slots.count;
    return table.indptr != nullptr ? 0 : (batch - 1) * table.row_stride + table.width;
  }

  // The first key that a query at this position sees.
  KVGATE_PORTABLE int first_key(int position) const {
    // With no branch, which would make the largest heads spill registers.
    const int own = larger(position, 0);
    const int before = chunk > 0 ? own % larger(chunk, 1) : window > 0 ? window - 1 : own;
    return larger(own - before, 0);
  }

  KVGATE_PORTABLE TokenRange queries(int request) const {
    if (q_indptr == nullptr) return {0, q_tokens};
    return {q_indptr[request], q_indptr[request + 1] - q_indptr[request]};
  }
};

}  // namespace kvgate::kernels
