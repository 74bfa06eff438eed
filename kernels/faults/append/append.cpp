// kv_append: a block per token, and a thread per piece.
#include "common/features.hpp"
#include "common/read_append.hpp"
#include "faults/runtime/planted.hpp"

namespace KVGATE_FAULTS {
namespace {

constexpr int vector_bytes = 16;

KVGATE_TEAM bool is_vector_aligned(const uint8_t* address) {
  return reinterpret_cast<std::uintptr_t>(address) % vector_bytes == 0;
}

// One load and one store, which fault at a misaligned address on a GPU and on x86-64.
KVGATE_TEAM void copy_vector(uint8_t* to, const uint8_t* from) {
#ifdef __CUDACC__
  *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(from);
#else
  using Vector = float __attribute__((vector_size(vector_bytes), may_alias));
  *reinterpret_cast<volatile Vector*>(to) = *reinterpret_cast<const Vector*>(from);
#endif
}

struct AppendTokens {
  using Shared = NothingShared;
  Fault fault;
  AppendArgs args;

  KVGATE_TEAM void operator()(Shared& /*shared*/, int64_t token) const {
    team::each(args.pieces_per_token(), [&](int part) {
      const Piece piece = find_piece(args, token * args.pieces_per_token() + part);
      const bool aligned = is_vector_aligned(piece.from.data) &&
                           (is_vector_aligned(piece.to) || fault == Fault::unaligned_store);
      if (piece.dtype == piece.from.dtype && aligned) {
        copy_vectors(piece);
      } else {
        store_piece(args, piece);
      }
    });
  }

  KVGATE_TEAM void copy_vectors(const Piece& piece) const {
    constexpr int value_bytes = 2;
    constexpr int vector_values = vector_bytes / value_bytes;
    int i = 0;
    for (; i + vector_values <= piece.from.count; i += vector_values) {
      copy_vector(piece.to + i * value_bytes, piece.from.data + i * value_bytes);
    }
    for (; i < piece.from.count; ++i) store_unit(args, piece, i);
  }
};

class Append : public Planted {
 public:
  using Planted::Planted;

  Needs query(const Call& call) {
    read_append(call);
    return {};
  }

  void plan(const Call& call) { check_tables(call, read_append(call)); }

  void run(const Call& call) {
    AppendArgs args = read_append(call);
    if (has(Fault::peak_without_sign)) args.rule.top = std::abs(args.rule.top);
    launch(queue_of(call, args.device), {args.tokens, args.values()},
           AppendTokens{switches().fault, args});
  }
};

const bool append_planted = [] {
  plant<Append>(
      {"kv_append", features::kv_append, "determinism=batch_invariant"},
      {KVGATE_FAULT(none), KVGATE_FAULT(unaligned_store), KVGATE_FAULT(peak_without_sign)});
  return true;
}();

}  // namespace
}  // namespace KVGATE_FAULTS
