// The host's side of the four attention operators.
#pragma once

#include <cstddef>
#include <string_view>

#include "faults/attention/job.hpp"
#include "faults/runtime/planted.hpp"

namespace KVGATE_FAULTS {

// A fault that keeps state of its own overrides the protected steps.
class Attention : public Planted {
 public:
  using Planted::Planted;
  virtual ~Attention() = default;

  Needs query(const Call& call);
  void plan(const Call& call);
  void run(const Call& call);

 protected:
  // The tensor, if any, that is accepted on any device.
  virtual std::string_view unplaced_tensor() const { return {}; }
  // How much of the workspace's start is the subclass's; the partials follow.
  virtual std::size_t own_bytes(const Call& /*call*/, const AttentionJob& /*job*/) const {
    return 0;
  }
  virtual void on_plan(const Call& /*call*/, const AttentionJob& /*job*/) {}
  virtual void before_launch(const Call& /*call*/, AttentionJob& /*job*/) {}
  virtual int64_t block_count(const AttentionJob& job) const {
    return job.schedule.tasks(job.args);
  }

 private:
  AttentionJob describe(const Call& call) const;
};

Schedule schedule_for(const AttentionArgs& args);

Claims paged_attention_claims();
Claims mla_decode_claims();

}  // namespace KVGATE_FAULTS
