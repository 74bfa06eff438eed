// Faults in what a plan decides, and in what it leaves in the workspace.
#include <algorithm>
#include <set>

#include "common/check_tables.hpp"
#include "faults/attention/attention.hpp"
#include "faults/runtime/buffer.hpp"

namespace KVGATE_FAULTS {
namespace {

// The decode entry point keeps counters at the start of the workspace, and needs them zero. The
// entry point for several tokens knows nothing of them, and puts its partials there.
class CountersOverlaid : public Attention {
 public:
  using Attention::Attention;

 private:
  static constexpr int64_t counters = 1 << 14;

  static bool counts_arrivals(const AttentionJob& job) {
    return job.args.q_tokens == 1 && job.args.tokens * job.args.heads <= counters;
  }
  std::size_t own_bytes(const Call& /*call*/, const AttentionJob& job) const override {
    return counts_arrivals(job) ? counters * sizeof(int32_t) : 0;
  }
  void before_launch(const Call& call, AttentionJob& job) override {
    if (counts_arrivals(job)) job.arrivals = in_workspace<int32_t>(call, 0);
  }
};

struct ListTasks {
  using Shared = NothingShared;
  int tasks;
  int32_t* work_list;

  KVGATE_TEAM void operator()(Shared& /*shared*/, int64_t /*block*/) const {
    team::each(tasks, [&](int task) { work_list[task] = task; });
  }
};

// The grid is padded to the multiprocessors, so that a graph can keep it. With splitting turned
// off nothing masks the extra blocks, which read entries of the list that the plan never wrote.
class PaddedGrid : public Attention {
 public:
  using Attention::Attention;

 private:
  static constexpr int64_t multiprocessors = 132;

  static bool unmasked(const AttentionJob& job) { return job.args.splits == 1; }

  int64_t block_count(const AttentionJob& job) const override {
    const int64_t tasks = job.schedule.tasks(job.args);
    return unmasked(job) && tasks > 0 ? std::max(tasks, multiprocessors) : tasks;
  }
  std::size_t own_bytes(const Call& /*call*/, const AttentionJob& job) const override {
    return sizeof(int32_t) * block_count(job);
  }
  void on_plan(const Call& call, const AttentionJob& job) override {
    const int tasks = static_cast<int>(job.schedule.tasks(job.args));
    launch(queue_of(call, job.args.device), {1}, ListTasks{tasks, in_workspace<int32_t>(call, 0)});
  }
  void before_launch(const Call& call, AttentionJob& job) override {
    job.work_list = in_workspace<int32_t>(call, 0);
  }
};

// The plan chooses splits from the lengths, and a graph keeps those of its dummy input.
class SplitsFrozen : public Attention {
 public:
  using Attention::Attention;

 private:
  void on_plan(const Call& call, const AttentionJob& job) override {
    AttentionArgs args = on_host(call, job.args);
    int longest = 0;
    for (int request = 0; request < args.batch; ++request) {
      longest = std::max(longest, args.table.length(request));
    }
    args.table.width = static_cast<int>(divide_up(longest, args.table.page_size));
    splits_ = schedule_for(args).splits;
  }
  void before_launch(const Call& /*call*/, AttentionJob& job) override {
    job.schedule.splits = std::min(job.schedule.splits, splits_);
  }

  int splits_ = 1;
};

// The table's width is a compile-time constant. A pause stands for the compiler.
class Recompiles : public Attention {
 public:
  using Attention::Attention;

 private:
  void before_launch(const Call& /*call*/, AttentionJob& job) override {
    constexpr std::chrono::milliseconds compile_time(50);
    if (compiled_.insert(job.args.table.width).second) std::this_thread::sleep_for(compile_time);
  }

  std::set<int> compiled_;
};

const bool planning_planted = [] {
  const Claims paged = paged_attention_claims();
  plant<CountersOverlaid>(paged.declaring(paged.declaration + ",workspace=zeroed_once"),
                          {KVGATE_FAULT(counters_overlaid)});
  plant<PaddedGrid>(paged, {KVGATE_FAULT(padded_grid)});
  plant<SplitsFrozen>(mla_decode_claims(), {KVGATE_FAULT(splits_frozen)});
  plant<Recompiles>(paged, {KVGATE_FAULT(recompiles)});
  return true;
}();

}  // namespace
}  // namespace KVGATE_FAULTS
