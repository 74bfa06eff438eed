// select_pages: each task scores the pages of one list, and takes the best in turn.
#include "common/select_pages.hpp"
#include "cpu/kernel.hpp"

namespace kvgate::kernels::cpu {
namespace {

KVGATE_VECTORISED void select_list(const SelectArgs& args, int64_t list) {
  for (int page = 0; page < args.pages(list); ++page) {
    args.scores[list * args.table.width + page] = page_score(args, list, page);
  }
  take_best(args, list);
}

struct SelectPages : SelectsPages {
  void run(const Call& call) {
    const SelectArgs args = read_select(call);
    launch(call, args.device, [args] {
      parallel_for(args.lists(), args.score_count() * args.table.page_size * args.cache.dim,
                   [&](int64_t list) { select_list(args, list); });
    });
  }
};

const bool added =
    add<SelectPages>("select_pages", features::select_pages, "determinism=batch_invariant");

}  // namespace
}  // namespace kvgate::kernels::cpu
