// Reads and validates the block lists of block_sparse_attention.
#pragma once

#include <string>

#include "common/attention.hpp"
#include "common/reader.hpp"

namespace kvgate::kernels {

class BundleReader {
 public:
  // `args` has its sizes and its device already. `unplaced` is as for Reader.
  BundleReader(const Call& call, const AttentionArgs& args, std::string_view unplaced)
      : call_(call), args_(args), reader_(call, unplaced), unplaced_(unplaced) {
    lists_.q_block = reader_.integer("q_block", 1);
    lists_.kv_block = reader_.integer("kv_block", 1);
  }

  BlockLists read() {
    const bool full = call_.uses("full_blocks");
    lists_.mask = {counts("mask_block_cnt"), indices("mask_block_idx")};
    if (full) lists_.full = {counts("full_block_cnt"), indices("full_block_idx")};
    if (call_.uses("write_order")) {
      indices("dq_write_order");
      if (full) indices("dq_write_order_full");
    }
    reader_.finish();
    lists_.width = reader_.size("listed blocks");
    return lists_;
  }

 private:
  int q_blocks() const { return static_cast<int>(divide_up(args_.q_tokens, lists_.q_block)); }

  BlockRows counts(std::string_view name) {
    return rows(reader_.tensor(name, KVGATE_I32, {"batch", "heads", q_blocks()}));
  }

  BlockRows indices(std::string_view name) {
    const Tensor tensor =
        reader_.tensor(name, KVGATE_I32, {"batch", "heads", q_blocks(), "listed blocks"});
    const int64_t most = std::max<int64_t>(divide_up(args_.table.page_size, lists_.kv_block), 1);
    if (tensor.shape(3) > most) {
      throw Refusal(name, "expected at most the " + std::to_string(most) + " blocks of k, got " +
                              std::to_string(tensor.shape(3)));
    }
    return rows(tensor);
  }

  // Each tensor is held to q, since the bundle may outnumber the other arguments.
  BlockRows rows(const Tensor& tensor) const {
    if (tensor.name() != unplaced_ && tensor.device() != args_.device) {
      throw Refusal(tensor.name(), "expected device " + std::to_string(args_.device) +
                                       " as for q, got device " + std::to_string(tensor.device()));
    }
    return {tensor.data<const int32_t>(), broadcast_stride(tensor, 0, args_.batch),
            broadcast_stride(tensor, 1, args_.heads), tensor.stride(2)};
  }

  int64_t broadcast_stride(const Tensor& tensor, int axis, int size) const {
    if (tensor.shape(axis) == size) return tensor.stride(axis);
    if (tensor.shape(axis) == 1 && call_.uses("broadcast_blocks")) return 0;
    throw Refusal(tensor.name(), "expected axis " + std::to_string(axis) + " to be " +
                                     std::to_string(size) + " as for q, got " +
                                     std::to_string(tensor.shape(axis)));
  }

  const Call& call_;
  const AttentionArgs& args_;
  Reader reader_;
  std::string_view unplaced_;
  BlockLists lists_;
};

}  // namespace kvgate::kernels
