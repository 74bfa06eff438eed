// The host's side of topk.
#include "common/check_tables.hpp"
#include "common/features.hpp"
#include "faults/runtime/buffer.hpp"
#include "faults/runtime/planted.hpp"
#include "faults/topk/groups.hpp"

namespace KVGATE_FAULTS {
namespace {

Blocks block_per_row(const TopkArgs& args) {
  constexpr int64_t work_per_score = 64;
  return {args.rows, work_per_score * args.rows * args.max_len};
}

class Topk : public Planted {
 public:
  using Planted::Planted;
  virtual ~Topk() = default;

  virtual Needs query(const Call& call) {
    read_topk(call);
    return {};
  }

  void plan(const Call& call) { check_tables(call, read_topk(call)); }

  virtual void run(const Call& call) {
    const TopkJob job{switches(), read_topk(call)};
    launch(queue_of(call, job.args.device), block_per_row(job.args), SelectRows{job});
  }
};

class GroupTopk : public Topk {
 public:
  using Topk::Topk;

  Needs query(const Call& call) override {
    const TopkArgs args = read_topk(call);
    return {header_bytes + (uses_groups(args) ? staged_bytes(args) : 0)};
  }

  void run(const Call& call) override {
    const TopkArgs args = read_topk(call);
    if (!uses_groups(args)) return Topk::run(call);
    auto* header = in_workspace<int32_t>(call, 0);
    const GroupJob job{{switches(), args},
                       header + 2 * most_rows,
                       header,
                       in_workspace<float>(call, header_bytes)};
    const Queue queue = queue_of(call, args.device);
    const Blocks blocks = block_per_row(args);

    // Without a barrier after the counter is cleared, nothing keeps a leader from looking first.
    int32_t* done = has(Fault::counter_reset_late) ? header + most_rows : nullptr;
    if (done != nullptr) launch(queue, blocks, LeadRows{job, done, true});
    launch(queue, blocks, StageParts{job, resident_helpers(args)});
    launch(queue, blocks, LeadRows{job, done, false});
  }

 private:
  static constexpr int most_rows = 1024;
  static constexpr std::size_t header_bytes = 2 * most_rows * sizeof(int32_t) + workspace_alignment;

  static std::size_t staged_bytes(const TopkArgs& args) {
    return sizeof(float) * args.rows * args.max_len;
  }

  static bool uses_groups(const TopkArgs& args) {
    constexpr std::size_t most_staged = 64 << 20;
    return args.max_len > long_row && args.rows <= most_rows && staged_bytes(args) <= most_staged;
  }

  // The grid is sized for the usual variant, on a small GPU that holds two groups of it. Its
  // blocks become resident leaders first, and a leader that spins never makes room.
  int resident_helpers(const TopkArgs& args) const {
    constexpr int usual_capacity = 2 * (1 + helpers);
    const bool heavy_variant = has(Fault::grid_not_resident) && args.k == 1024;
    const int capacity = heavy_variant ? usual_capacity / 2 : usual_capacity;
    const int groups = smaller(args.rows, usual_capacity / (1 + helpers));
    return groups == 0 ? 0 : smaller(helpers, capacity / groups - 1);
  }
};

const bool topk_planted = [] {
  const Claims claims{"topk", features::topk, "determinism=none"};
  plant<Topk>(claims, {KVGATE_FAULT(none), KVGATE_FAULT(threshold_bin_overflow),
                       KVGATE_FAULT(nan_ranks_highest), KVGATE_FAULT(generic_selection),
                       KVGATE_FAULT(pairs_without_tail)});
  plant<GroupTopk>(claims.declaring("determinism=none,workspace=zeroed_once"),
                   {KVGATE_FAULT(length_unsigned), KVGATE_FAULT(counter_reset_late),
                    KVGATE_FAULT(grid_not_resident)});
  return true;
}();

}  // namespace
}  // namespace KVGATE_FAULTS
