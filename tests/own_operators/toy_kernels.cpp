// Kernels for the toy operators. The option `bug` plants one mistake.
#include <algorithm>
#include <array>
#include <cmath>
#include <kvgate/kernel.hpp>

namespace {

template <class Value>
struct View {
  explicit View(const kvgate::Tensor& tensor) : raw(tensor.raw()) {}
  Value* row(std::int64_t i, std::int64_t j = 0) const {
    return static_cast<Value*>(raw.data) + i * raw.strides[0] + j * raw.strides[1];
  }
  kvgate_tensor raw;
};

class Beads {
 public:
  static constexpr kvgate::Info info{"toy", "toy.beads", KVGATE_CPU, "graph,strided,validates",
                                     "determinism=batch_invariant"};

  explicit Beads(const kvgate::Setup& setup) : bug_(setup.option("bug")) {}

  kvgate::Needs query(const kvgate::Call& call) const {
    const auto lanes = call.tensor("tint").shape(0);
    const auto require = [&](const char* name, kvgate_dtype dtype, int rank, bool per_lane) {
      const auto tensor = call.tensor(name);
      if (tensor.dtype() != dtype || tensor.rank() != rank ||
          (per_lane && tensor.shape(0) != lanes)) {
        throw kvgate::Refusal(bug_ == "refusal" ? "something" : name, "it is malformed");
      }
    };
    require("tint", KVGATE_F32, 2, true);
    require("jar", KVGATE_F32, 3, false);
    require("string", KVGATE_I32, 2, true);
    require("count", KVGATE_I32, 1, true);
    require("shade", KVGATE_F32, 2, true);
    return {.workspace_bytes = 4, .declaration = "workspace=zeroed_once"};
  }

  void plan(const kvgate::Call& call) const {
    query(call);
    std::vector<int> devices;
    for (const auto& tensor : call.tensors()) devices.push_back(tensor.device());
    std::ranges::sort(devices);
    for (const auto& tensor : call.tensors()) {
      if (tensor.device() != devices[2]) throw kvgate::Refusal(tensor.name(), "it is elsewhere");
    }
  }

  void run(const kvgate::Call& call) const {
    plan(call);
    const View<float> tint(call.tensor("tint"));
    const View<float> jar(call.tensor("jar"));
    const View<std::int32_t> string(call.tensor("string"));
    const View<std::int32_t> count(call.tensor("count"));
    const View<float> shade(call.tensor("shade"));
    auto* const calls = static_cast<std::int32_t*>(call.workspace());
    if (bug_ != "placement") call.host().set_current_device(tint.raw.device);
    // Read at once, and not when the queued work runs.
    const float first = *tint.row(0);
    call.host().enqueue(call.stream(), [=, bug = bug_] {
      const auto [lanes, knot, hues] =
          std::array{tint.raw.shape[0], jar.raw.shape[1], jar.raw.shape[2]};
      for (std::int64_t lane = 0; lane < lanes; ++lane) {
        const std::int32_t beads = *count.row(lane);
        if (bug == "edges" && beads == 2 * 64 + 1) continue;
        for (std::int64_t hue = 0; hue < hues; ++hue) {
          float sum = 0;
          const bool backwards = bug == "equivalence" && lanes == 1;
          for (std::int64_t i = 0; i < beads; ++i) {
            const std::int64_t bead = backwards ? beads - 1 - i : i;
            std::int64_t offset = *string.row(lane, bead / knot) * jar.raw.strides[0];
            if (bug == "huge") offset = static_cast<std::int32_t>(offset);
            sum += jar.row(0, bead % knot)[offset + hue];
          }
          if (bug == "poison" && beads % knot != 0 && std::isfinite(sum)) {
            const float unused = shade.row(lane)[hue];
            sum += unused > 1e30F ? 1 : 0;
          }
          const float own = bug == "layout" ? tint.row(0)[lane * hues + hue] : tint.row(lane)[hue];
          const bool early = (bug == "graph" || bug == "ordering") && lane + hue == 0;
          shade.row(lane)[hue] =
              (early ? first : own) + sum / static_cast<float>(std::max(beads, 1));
        }
      }
      if (bug == "guard" && *static_cast<volatile std::int32_t*>(count.row(lanes)) == -7) ++*calls;
      if (bug == "values") *shade.row(0) += 0.01F;
      if (bug == "history" && (*calls)++ > 0) *shade.row(0) += 1;
    });
  }

 private:
  std::string bug_;
};

// Of toy.purse: adds each coin to the purse that its index names, and gives the new sums.
class Purse {
 public:
  static constexpr kvgate::Info info{"purse", "toy.purse", KVGATE_CPU, "graph,strided"};

  explicit Purse(const kvgate::Setup& setup) : bug_(setup.option("bug")) {}

  void run(const kvgate::Call& call) const {
    const View<float> coin(call.tensor("coin"));
    const View<std::int32_t> owner(call.tensor("owner"));
    const View<float> purse(call.tensor("purse"));
    const View<float> total(call.tensor("total"));
    const auto [payers, width] = std::array{coin.raw.shape[0], coin.raw.shape[1]};
    call.host().set_current_device(coin.raw.device);
    const float at_launch = *owner.row(0) > 0 ? *purse.row(*owner.row(0)) : 0;
    call.host().enqueue(call.stream(), [=, bug = bug_] {
      for (std::int64_t payer = 0; payer < payers; ++payer) {
        const std::int32_t slot = *owner.row(payer);
        std::fill_n(total.row(payer), width, 0.0F);
        if (slot == 0 && bug != "padding") continue;
        if (bug == "stale" && payer == 0) *purse.row(slot) = at_launch;
        for (std::int64_t i = 0; i < width; ++i) {
          purse.row(slot)[i] = (slot == 0 ? 0 : purse.row(slot)[i]) + coin.row(payer)[i];
          if (slot != 0) total.row(payer)[i] = purse.row(slot)[i];
        }
      }
      if (bug != "other") return;
      std::int32_t unnamed = 1;
      while (std::count(owner.row(0), owner.row(payers), unnamed) > 0) ++unnamed;
      *purse.row(unnamed) = 1;
    });
  }

 private:
  std::string bug_;
};

}  // namespace

#ifdef PURSE
KVGATE_REGISTER(Purse);
#else
KVGATE_REGISTER(Beads);
#endif
