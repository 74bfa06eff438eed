#include "harness/launch/timing/input_server.hpp"

#include <algorithm>

#include "harness/core/machine.hpp"
#include "harness/launch/cuts.hpp"
#include "harness/launch/timing/timed_case.hpp"

namespace kvgate::harness {
namespace {

// Of the device's free memory: parcels must not crowd out the workers.
constexpr Index least_shares = 8;
// So that a slightly larger case fits too.
constexpr Index scratch_step = Index{1} << 26;

// Kernels whose conventions differ may still take the same bytes.
bool same_layout(const Problem& a, const Problem& b) {
  return std::ranges::equal(a.buffers, b.buffers, {}, &Buffer::bytes, &Buffer::bytes) &&
         a.tensors == b.tensors && a.scalars == b.scalars && a.features == b.features &&
         a.finite == b.finite;
}

}  // namespace

Supply InputServer::supply(const Case& c, const Conventions& conventions) {
  auto problem = lay_out_with_cuts(c, conventions);
  auto found = std::ranges::find_if(timed_, [&](const Stock& stock) {
    return stock.c == c && same_layout(stock.problem, problem);
  });
  if (found == timed_.end()) {
    auto stock = generate(c, std::move(problem), conventions.declaration);
    if (!stock) return {};
    for (auto& buffer : stock->problem.buffers) buffer.host = nullptr;
    found = timed_.insert(timed_.end(), std::move(*stock));
  }
  return {found->shared.handle(), device_.free_bytes()};
}

Supply InputServer::set_test(const Case& c, const Conventions& conventions) {
  const auto other = TimedCase::test_of(c);
  auto problem = lay_out_with_cuts(other, conventions);
  if (test_ && test_->c == other && same_layout(test_->problem, problem)) {
    test_->shared.put(test_->problem, Role::output);
  } else {
    test_ = generate(other, std::move(problem), conventions.declaration);
    if (!test_) return {};
  }
  if (!expectation_ || declaration_ != conventions.declaration) {
    expectation_ =
        other.op().expect(test_->problem, conventions.declaration, Trial::max_reference_flops);
    declaration_ = conventions.declaration;
  }
  return {test_->shared.handle()};
}

Notes InputServer::judge() const {
  const auto& [c, problem, shared] = test_.value();
  Notes notes;
  require_pass(expectation_->judge(problem, shared.get(problem, {Role::output})), notes);
  return notes;
}

void InputServer::clear() {
  drop_test();
  timed_.clear();
}

std::optional<InputServer::Stock> InputServer::generate(const Case& c, Problem problem,
                                                        const Declaration& declaration) {
  drop_test();
  const auto offsets = SharedInputs::offsets_of(problem);
  const bool dense = std::ranges::all_of(
      problem.buffers, [](const Buffer& buffer) { return buffer.live_bytes() == buffer.bytes; });
  if (!dense || Placement(c).devices > 1) return std::nullopt;
  if (offsets.back() > scratch_.bytes) pinned_.reset(), scratch_ = {};
  if (!has_room(problem, offsets.back())) return std::nullopt;
  auto shared = SharedInputs::make(device_, problem);
  if (!shared) return std::nullopt;

  const bool fresh = !scratch_.host;
  if (fresh) {
    const Index bytes = round_up(offsets.back(), scratch_step);
    scratch_ = {"the inputs", Role::data, bytes, {{0, bytes}}};
    scratch_.allocate();
  }
  for (std::size_t index = 0; index < problem.buffers.size(); ++index) {
    problem.buffers[index].host = {scratch_.host, scratch_.host.get() + offsets[index]};
  }
  c.op().fill(c, problem);
  fill_cuts(problem, declaration);
  // Only now, since filling brings the pages in on all cores and pinning on one.
  if (fresh) pinned_ = device_.pin(scratch_.host.get(), scratch_.bytes);
  shared->put(problem);
  return Stock{c, std::move(problem), std::move(*shared)};
}

bool InputServer::has_room(const Problem& problem, Index bytes) const {
  return least_shares * bytes <= device_.free_bytes() &&
         memory_needed(problem) <= available_memory() + scratch_.bytes;
}

void InputServer::drop_test() {
  expectation_.reset();
  test_.reset();
}

}  // namespace kvgate::harness
