// Faults in how the lengths reach the kernel: too early, too late, or through memory that moves.
#include <algorithm>
#include <deque>

#include "common/check_tables.hpp"
#include "faults/attention/attention.hpp"
#include "faults/runtime/buffer.hpp"

namespace KVGATE_FAULTS {
namespace {

std::size_t length_bytes(const AttentionJob& job) { return sizeof(int32_t) * job.args.batch; }

// Room for any ordinary batch: growing would free the buffer, and that waits for the device.
std::size_t ample_bytes(const AttentionJob& job) {
  return std::max<std::size_t>(length_bytes(job), 4096);
}

// Four copies of the input let the host run ahead. The twin lets the device catch up before it
// uses the first of them again.
class HandoverReused : public Attention {
 public:
  explicit HandoverReused(const Setup& setup) : Attention(setup) {
    while (ring_.size() < copies) ring_.emplace_back(setup.host);
  }

 private:
  static constexpr std::size_t copies = 4;

  void on_plan(const Call& call, const AttentionJob& job) override {
    const Host host = call.host();
    current_ = (current_ + 1) % copies;
    if (fixed() && current_ == 0) host.synchronize(call.stream());
    for (Buffer& copy : ring_) copy.reserve(job.args.device, ample_bytes(job));
    void* upload = host.side_stream(job.args.device);
    host.copy(upload, ring_[current_].data(), on_host(call, job.args).table.lengths,
              length_bytes(job));
    host.synchronize(upload);
  }

  void before_launch(const Call& /*call*/, AttentionJob& job) override {
    job.args.table.lengths = ring_[current_].data();
  }

  std::deque<Buffer> ring_;
  std::size_t current_ = 0;
};

// Every plan writes the one pinned buffer, whether or not the last copy from it has run.
class StagingRewritten : public Attention {
 public:
  explicit StagingRewritten(const Setup& setup) : Attention(setup), pinned_(setup.host) {}

 private:
  std::size_t own_bytes(const Call& /*call*/, const AttentionJob& job) const override {
    return length_bytes(job);
  }

  void on_plan(const Call& call, const AttentionJob& job) override {
    pinned_.reserve(KVGATE_HOST_MEMORY, ample_bytes(job));
    std::copy_n(on_host(call, job.args).table.lengths, job.args.batch, pinned_.data());
    call.host().copy(call.stream(), call.workspace(), pinned_.data(), length_bytes(job));
  }

  void before_launch(const Call& call, AttentionJob& job) override {
    job.args.table.lengths = in_workspace<int32_t>(call, 0);
  }

  Buffer pinned_;
};

// The lengths are loaded at once, ahead of the wait for whatever precedes the call in its stream.
class HoistedLoad : public Attention {
 public:
  explicit HoistedLoad(const Setup& setup) : Attention(setup), early_(setup.host) {}

 private:
  void on_plan(const Call& /*call*/, const AttentionJob& job) override {
    early_.reserve(job.args.device, ample_bytes(job));
  }

  void before_launch(const Call& call, AttentionJob& job) override {
    const Host host = call.host();
    void* unordered = host.side_stream(job.args.device);
    host.copy(unordered, early_.data(), job.args.table.lengths, length_bytes(job));
    host.synchronize(unordered);
    job.args.table.lengths = early_.data();
  }

  Buffer early_;
};

// Deals each request its keys in whole blocks.
struct DealBlocks {
  using Shared = NothingShared;
  static constexpr int block_keys = 64;
  PageTable table;
  int batch;
  int32_t* key_limits;

  KVGATE_TEAM void operator()(Shared& /*shared*/, int64_t /*block*/) const {
    team::each(batch, [&](int request) {
      key_limits[request] = divide_up(table.length(request), block_keys) * block_keys;
    });
  }
};

// Each plan puts its schedule in new memory, and a graph keeps the address that it captured.
class FreshMetadata : public Attention {
 public:
  using Attention::Attention;

 private:
  // As in a caching allocator, an old schedule stays readable for a while.
  static constexpr std::size_t cached = 16;

  void on_plan(const Call& call, const AttentionJob& job) override {
    if (schedules_.size() == cached) schedules_.pop_front();
    schedules_.emplace_back(call.host()).reserve(job.args.device, length_bytes(job));
    launch(queue_of(call, job.args.device), {1},
           DealBlocks{job.args.table, job.args.batch, schedules_.back().data()});
  }

  void before_launch(const Call& /*call*/, AttentionJob& job) override {
    job.key_limits = schedules_.back().data();
  }

  std::deque<Buffer> schedules_;
};

const bool staging_planted = [] {
  const Claims paged = paged_attention_claims();
  const Claims mla = mla_decode_claims();
  plant<HandoverReused>(paged.without("graph"),
                        {KVGATE_FAULT(handover_reused), KVGATE_TWIN(handover_reused)});
  plant<StagingRewritten>(paged, {KVGATE_FAULT(staging_rewritten)});
  plant<HoistedLoad>(mla.without("graph"), {KVGATE_FAULT(hoisted_load)});
  plant<FreshMetadata>(mla, {KVGATE_FAULT(fresh_metadata)});
  return true;
}();

}  // namespace
}  // namespace KVGATE_FAULTS
