// Faults that need a second device to show.
#include <set>

#include "common/features.hpp"
#include "faults/attention/attention.hpp"
#include "faults/runtime/buffer.hpp"

namespace KVGATE_FAULTS {
namespace {

// A model split by layers has one page table, so this path takes it from any device. The twin
// copies it to the cache's device; the fault indexes it where it is.
class TableOnOtherDevice : public Attention {
 public:
  using Attention::Attention;

 private:
  std::string_view unplaced_tensor() const override { return "page_table"; }

  std::size_t own_bytes(const Call& /*call*/, const AttentionJob& job) const override {
    const PageTable& table = job.args.table;
    return sizeof(int32_t) *
           ((job.args.batch - 1) * table.row_stride + table.v_offset + table.width);
  }

  void before_launch(const Call& call, AttentionJob& job) override {
    if (!fixed() || call.tensor("page_table").device() == job.args.device) return;
    call.host().copy(call.stream(), call.workspace(), job.args.table.pages, own_bytes(call, job));
    job.args.table.pages = in_workspace<int32_t>(call, 0);
  }
};

// The pipeline starts on device 0, whose stream copies the lengths into the input of a later stage.
// The twin's later stage waits for that copy.
class HandoverUnawaited : public Attention {
 public:
  using Attention::Attention;

 private:
  std::size_t own_bytes(const Call& /*call*/, const AttentionJob& job) const override {
    return sizeof(int32_t) * job.args.batch;
  }

  void before_launch(const Call& call, AttentionJob& job) override {
    if (job.args.device == 0) return;
    const Host host = call.host();
    void* first_stream = host.side_stream(0);
    host.wait_event(first_stream, host.record_event(call.stream()));
    host.copy(first_stream, call.workspace(), job.args.table.lengths, own_bytes(call, job));
    if (fixed()) host.wait_event(call.stream(), host.record_event(first_stream));
    job.args.table.lengths = in_workspace<int32_t>(call, 0);
  }
};

// More than 48 KB of shared memory must be asked for on each device, and this asks once. The
// driver's record is kept here, by logical device, so that one GPU or none can show it.
class OptInOnce : public Attention {
 public:
  using Attention::Attention;

 private:
  void before_launch(const Call& /*call*/, AttentionJob& job) override {
    if (!asked_) opted_in_.insert(job.args.device);
    asked_ = true;
    if (!opted_in_.contains(job.args.device)) launch_failed("invalid argument");
  }

  bool asked_ = false;
  std::set<int> opted_in_;
};

// One tensor of the bundle is left out of the validation, so it is the launch that stumbles on it,
// with an error that names nothing. The twin validates it as it does the others.
class WriteOrderUnchecked : public Attention {
 public:
  using Attention::Attention;

 private:
  std::string_view unplaced_tensor() const override {
    return has(Fault::write_order_unchecked) && !fixed() ? "dq_write_order" : "";
  }

  void before_launch(const Call& call, AttentionJob& job) override {
    for (const Tensor& argument : call.tensors()) {
      if (argument.device() != job.args.device) launch_failed("invalid device pointer");
    }
  }
};

const bool placement_planted = [] {
  const Claims paged = paged_attention_claims();
  plant<TableOnOtherDevice>(paged.without("csr_table"), {KVGATE_FAULT(table_on_other_device),
                                                         KVGATE_TWIN(table_on_other_device)});
  plant<HandoverUnawaited>(paged.without("graph"),
                           {KVGATE_FAULT(handover_unawaited), KVGATE_TWIN(handover_unawaited)});
  plant<OptInOnce>(paged, {KVGATE_FAULT(opt_in_once)});
  plant<WriteOrderUnchecked>(
      {"block_sparse_attention", features::block_sparse_attention, paged.declaration},
      {KVGATE_FAULT(none), KVGATE_FAULT(write_order_unchecked),
       KVGATE_TWIN(write_order_unchecked)});
  return true;
}();

}  // namespace
}  // namespace KVGATE_FAULTS
