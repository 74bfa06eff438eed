// The host's side of paged_mqa_logits.
#include <algorithm>
#include <bit>
#include <deque>

#include "common/check_tables.hpp"
#include "common/features.hpp"
#include "faults/logits/steps.hpp"
#include "faults/runtime/buffer.hpp"
#include "faults/runtime/planted.hpp"

namespace KVGATE_FAULTS {
namespace {

class Logits : public Planted {
 public:
  using Planted::Planted;
  virtual ~Logits() = default;

  virtual Needs query(const Call& call) {
    const LogitsArgs args = read_logits(call);
    if (args.heads > most_logits_heads || args.dim > largest_logits_dim ||
        args.heads * args.dim > most_query_values) {
      throw Unsupported("a row of q does not fit in shared memory");
    }
    return {aligned_bytes(prefix_bytes(args))};
  }

  virtual void plan(const Call& call) { check_tables(call, read_logits(call)); }

  virtual void run(const Call& call) { score(call, read_logits(call)); }

 protected:
  void score(const Call& call, const LogitsArgs& args) const {
    if (args.rows() == 0) return;
    // The prefix sums end where the workspace does, as an array would at the end of shared memory.
    const std::size_t offset = aligned_bytes(prefix_bytes(args)) - prefix_bytes(args);
    const LogitsJob job{switches(), args, in_workspace<int32_t>(call, offset)};
    const Queue queue = queue_of(call, args.device);
    crash_or_hang(queue);
    launch(queue, {1}, CountSegments{job});
    launch(queue, {logits_workers, args.rows() * args.max_len * args.heads * args.dim},
           ScoreSegments{job});
  }

 private:
  // A warp scans 32 rows at a time.
  static std::size_t prefix_bytes(const LogitsArgs& args) {
    return divide_up(args.rows(), 32) * 32 * sizeof(int32_t);
  }
};

// Returns the logits in a buffer that it keeps from call to call.
class CachedLogits : public Logits {
 public:
  using Logits::Logits;

  Needs query(const Call& call) override {
    if (output_bytes(read_logits(call)) > largest_buffer) {
      throw Unsupported("the logits must fit a cached buffer of 64 MiB");
    }
    return Logits::query(call);
  }

  void plan(const Call& call) override {
    Logits::plan(call);
    const LogitsArgs args = read_logits(call);
    if (has(Fault::logits_buffer_regrown) && !fixed()) {
      regrow(call.host(), args);
    } else {
      keep_and_add(call.host(), args);
    }
  }

  void run(const Call& call) override {
    LogitsArgs args = read_logits(call);
    args.logits = current_->data<void>();
    args.logits_stride = args.max_len;
    score(call, args);

    kvgate_tensor output = call.tensor("logits").raw();
    output.data = args.logits;
    output.device = buffer_device(args);
    output.strides[0] = args.logits_stride;
    call.host().return_output(output);
  }

 private:
  static constexpr std::size_t largest_buffer = 64 << 20;

  static std::size_t output_bytes(const LogitsArgs& args) {
    return args.rows() * args.max_len * float_bytes(args.logits_dtype);
  }

  int buffer_device(const LogitsArgs& args) const {
    return has(Fault::logits_buffer_on_first_device) && !fixed() ? 0 : args.device;
  }

  // One buffer, replaced for another width or more rows, whatever graphs still point at it.
  void regrow(Host host, const LogitsArgs& args) {
    if (buffers_.empty()) current_ = &buffers_.emplace_back(host);
    if (args.max_len != width_) current_->release();
    width_ = args.max_len;
    current_->reserve(args.device, output_bytes(args));
  }

  // No buffer is ever freed. Sizes double, so that they stay few.
  void keep_and_add(Host host, const LogitsArgs& args) {
    const int device = buffer_device(args);
    const std::size_t bytes = output_bytes(args);
    const auto found = std::find_if(buffers_.begin(), buffers_.end(),
                                    [&](const Buffer& kept) { return kept.holds(device, bytes); });
    current_ = found != buffers_.end() ? &*found : &buffers_.emplace_back(host);
    if (!current_->holds(device, bytes)) current_->reserve(device, std::bit_ceil(bytes));
  }

  std::deque<Buffer> buffers_;
  Buffer* current_ = nullptr;
  int width_ = 0;
};

const bool logits_planted = [] {
  const Claims exact = Claims{"paged_mqa_logits", features::paged_mqa_logits,
                              "arithmetic=fp32,determinism=batch_invariant"}
                           .without("kv_mxfp4");
  const Claims garbage = exact.declaring(exact.declaration + ",logits_tail=garbage");
  plant<Logits>(exact, {KVGATE_FAULT(none), KVGATE_FAULT(table_overread), KVGATE_FAULT(dropped_key),
                        KVGATE_FAULT(scale_off), KVGATE_FAULT(crash), KVGATE_FAULT(hang),
                        KVGATE_FAULT(logits_offset_32), KVGATE_FAULT(logits_page_offset_32),
                        KVGATE_FAULT(idle_worker_length), KVGATE_FAULT(empty_prefix_search),
                        KVGATE_FAULT(one_token_pages)});
  if (team::on_cuda) plant<Logits>(exact, {KVGATE_FAULT(query_unawaited)});
  plant<Logits>(garbage, {KVGATE_FAULT(logits_overhang)});
  plant<Logits>(garbage.declaring(garbage.declaration + ",overhang=256"),
                {KVGATE_TWIN(logits_overhang)});
  plant<CachedLogits>(
      garbage,
      {KVGATE_FAULT(logits_buffer_regrown), KVGATE_TWIN(logits_buffer_regrown),
       KVGATE_FAULT(logits_buffer_on_first_device), KVGATE_TWIN(logits_buffer_on_first_device)});
  return true;
}();

}  // namespace
}  // namespace KVGATE_FAULTS
