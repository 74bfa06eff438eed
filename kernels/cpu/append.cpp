// kv_append: each task is one piece of one token.
#include "common/read_append.hpp"
#include "cpu/kernel.hpp"

namespace kvgate::kernels::cpu {
namespace {

struct Append {
  Needs query(const Call& call) {
    read_append(call);
    return {};
  }

  void plan(const Call& call) { check_tables(call, read_append(call)); }

  void run(const Call& call) {
    const AppendArgs args = read_append(call);
    launch(call, args.device, [args] {
      constexpr int64_t work_per_value = 32;
      parallel_for(args.pieces(), work_per_value * args.values(),
                   [&](int64_t index) { store_piece(args, find_piece(args, index)); });
    });
  }
};

const bool added = add<Append>("kv_append", features::kv_append, "determinism=batch_invariant");

}  // namespace
}  // namespace kvgate::kernels::cpu
