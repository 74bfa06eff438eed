// select_pages: a block per list, and a thread per page.
#include "common/select_pages.hpp"
#include "common/features.hpp"
#include "faults/runtime/planted.hpp"

namespace KVGATE_FAULTS {
namespace {

struct SelectLists {
  using Shared = NothingShared;
  Fault fault;
  SelectArgs args;

  KVGATE_TEAM void operator()(Shared& /*shared*/, int64_t list) const {
    const float least = fault == Fault::page_scores_from_zero ? 0.0f : -INFINITY;
    team::each(args.pages(list), [&](int page) {
      args.scores[list * args.table.width + page] = fmaxf(least, page_score(args, list, page));
    });
    team::sync();
    team::once([&] { take_best(args, list); });
  }
};

class SelectPages : public Planted, public SelectsPages {
 public:
  using Planted::Planted;

  void run(const Call& call) {
    const SelectArgs args = read_select(call);
    launch(queue_of(call, args.device),
           {args.lists(), args.score_count() * args.table.page_size * args.cache.dim},
           SelectLists{switches().fault, args});
  }
};

const bool select_pages_planted = [] {
  plant<SelectPages>({"select_pages", features::select_pages, "determinism=batch_invariant"},
                     {KVGATE_FAULT(none), KVGATE_FAULT(page_scores_from_zero)});
  return true;
}();

}  // namespace
}  // namespace KVGATE_FAULTS
