// The decode step of a sparse-attention model, over and over, each stage on the last one's output.
#include <algorithm>

#include "harness/cases/lengths.hpp"
#include "harness/checks/check.hpp"
#include "harness/launch/trial.hpp"
#include "harness/tensors/strided.hpp"

namespace kvgate::harness {
namespace {

constexpr Index least_steps = 8;
constexpr Index most_steps = 130;

void copy_tensor(const Problem& from, const Problem& to, const std::string& name) {
  const Tensor* source = from.find(name);
  if (source == nullptr) return;
  copy_elements(*source, from.data(*source), to.tensor(name), to.data(to.tensor(name)));
}

void copy_cache(const Problem& from, const Problem& to) {
  copy_tensor(from, to, "kv_cache");
  copy_tensor(from, to, "kv_scale");
}

class Decoder {
 public:
  // The case has the lengths of the last step. There are enough steps for every request to cross
  // the edge of a page.
  explicit Decoder(Trial& trial)
      : trial_(trial),
        last_(trial.c()),
        tokens_(last_.integer("tokens")),
        steps_(std::clamp(last_.integer("page") / tokens_ + 2, least_steps, most_steps)) {}

  void run() {
    // Cases of one capacity and seed deal out the same pages, whatever their lengths.
    const auto generated = [&](const char* op, Index step, const Pairs& more = {}) {
      const Case c = case_of(op, step, more);
      return c.op().generate(c);
    };
    table_ = generated("paged_mqa_logits", steps_);
    keys_ = generated("paged_mqa_logits", 0);
    latents_ = generated("mla_decode", 0, {same("kv"), same("latent"), same("rope")});
    for (step_ = 1; step_ <= steps_; ++step_) decode();
    trial_.notes().facts["steps"] = steps_;
  }

 private:
  Pairs::value_type same(const char* axis) const { return {axis, last_.text(axis)}; }

  std::vector<Index> lengths_at(Index step) const {
    auto lengths = request_lengths(last_);
    for (Index& length : lengths) length = std::max<Index>(length - (steps_ - step) * tokens_, 0);
    return lengths;
  }

  Case case_of(const char* op, Index step, const Pairs& more) const {
    Case c(Operators::find(op));
    for (const char* axis : {"batch", "tokens", "page", "unused", "seed"}) {
      c = c.with(axis, last_.text(axis));
    }
    for (const auto& [axis, value] : more) c = c.with(axis, value);
    const Index longest = std::max<Index>(std::ranges::max(request_lengths(last_)), 1);
    return c.with("len", len_of(lengths_at(step))).with("capacity", longest);
  }

  void fill_slots(const Problem& problem) const {
    auto* slot = problem.data<Index>(problem.tensor("slots"));
    const Index page = last_.integer("page");
    const auto lengths = lengths_at(step_);
    for (Index request = 0; request < std::ssize(lengths); ++request) {
      const auto* pages = table_.data<std::int32_t>(table_.tensor("page_table"), {request});
      for (Index at = lengths[request] - tokens_; at < lengths[request]; ++at) {
        *slot++ = at < 0 ? -1 : pages[at / page] * page + at % page;
      }
    }
  }

  // The reference takes the inputs that the stage really got. So an error is laid at the first
  // stage that makes it, and any choice among tied logits is right.
  template <class Feed>
  Problem stage(const std::string& name, const char* op, const Pairs& axes, Feed feed) try {
    const Case c = case_of(op, step_, axes).with("seed", last_.integer("seed") ^ step_);
    Kernel& kernel = trial_.kernel_for(c);
    Prepared prepared = kernel.prepare(c);
    prepared.problem.pattern.clear();
    feed(prepared.problem);
    Launch launch(kernel, prepared, {.workspace = workspaces_[name]});
    workspaces_[name] = launch.workspace();
    Problem after = launch.execute();
    const auto expectation = c.op().expect(prepared.problem, prepared.conventions.declaration,
                                           Trial::max_reference_flops);
    trial_.require_pass(expectation->judge(prepared.problem, after));
    return after;
  } catch (Failure& failure) {
    auto& [kind, cause, message, details] = failure.finding;
    cause = name + ": " + cause;
    message = fmt::format("{}, at step {} of {}: {}", name, step_, steps_, message);
    details["stage"] = name;
    details["step"] = step_;
    throw;
  } catch (const NotSupported& refusal) {
    throw NotSupported("{}: {}", name, refusal.what());
  }

  void append(const char* target, Pairs axes, Problem& cache) {
    axes.emplace_back("target", target);
    cache = stage(fmt::format("kv_append to the {} cache", target), "kv_append", axes,
                  [&](const Problem& problem) {
                    copy_cache(cache, problem);
                    fill_slots(problem);
                  });
  }

  void decode() {
    append("indexer", {{"kv", "fp8"}}, keys_);
    append("latent", {same("kv"), same("latent"), same("rope")}, latents_);
    const auto logits =
        stage("paged_mqa_logits", "paged_mqa_logits", {}, [&](const Problem& problem) {
          copy_cache(keys_, problem);
          copy_tensor(table_, problem, "page_table");
        });
    const auto picks =
        stage("topk", "topk", {same("k"), {"lookup", "on"}}, [&](const Problem& problem) {
          copy_tensor(logits, problem, "logits");
          copy_tensor(table_, problem, "page_table");
        });
    const Pairs attention{same("heads"), same("k"),     same("kv"),     same("q"),   same("splits"),
                          same("scale"), same("sinks"), same("latent"), same("rope")};
    stage("sparse_mla_decode", "sparse_mla_decode", attention, [&](const Problem& problem) {
      copy_cache(latents_, problem);
      // The same rows, with an axis for requests.
      const Tensor& indices = problem.tensor("indices");
      std::copy_n(picks.data(picks.tensor("indices")), indices.span(), problem.data(indices));
    });
  }

  Trial& trial_;
  const Case& last_;
  Index tokens_;
  Index steps_;
  Index step_ = 0;
  Problem table_;
  Problem keys_;
  Problem latents_;
  std::map<std::string, std::shared_ptr<Allocation>> workspaces_;
};

class Chain : public Check {
 public:
  Chain()
      : Check({"chain", "append, logits, top-k and sparse MLA in turn, as lengths grow", 200,
               false}) {}

  std::string why_not(const Case& c) const override {
    if (c.op().name() != "sparse_mla_decode") return "it is for sparse_mla_decode";
    for (const char* axis : {"extra_k", "counts"}) {
      if (!c.is_default(axis))
        return fmt::format("top-k gives one whole list, and the case has {}", axis);
    }
    return why_not_varied(c);
  }

  void run(Trial& trial) const override { Decoder(trial).run(); }
};

const bool chain_added = Checks::add(std::make_unique<Chain>());

}  // namespace
}  // namespace kvgate::harness
