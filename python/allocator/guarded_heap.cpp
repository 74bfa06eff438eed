#include "python/allocator/guarded_heap.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

namespace kvgate::allocator {

void GuardedHeap::add(void* data, std::size_t bytes, std::optional<CaptureId> capture,
                      Release release) {
  if (capture) in_graphs_.try_emplace(*capture);
  live_.emplace(data, Block{bytes, capture, std::move(release)});
}

void GuardedHeap::free(void* data) {
  auto held = live_.extract(data);
  if (!held) return;
  auto& block = held.mapped();
  if (block.capture && in_graphs_.contains(*block.capture)) {
    in_graphs_[*block.capture].push_back(std::move(block.release));
    return;
  }
  waiting_.push_back(std::move(block.release));
  waiting_bytes_ += block.bytes;
}

bool GuardedHeap::crowded() const {
  return waiting_.size() >= max_waiting_blocks || waiting_bytes_ >= max_waiting_bytes;
}

void GuardedHeap::drain(std::size_t captures_kept) {
  while (in_graphs_.size() > captures_kept) {
    auto oldest = in_graphs_.extract(in_graphs_.begin());
    std::ranges::move(oldest.mapped(), std::back_inserter(waiting_));
  }
  waiting_bytes_ = 0;
  while (!waiting_.empty()) {
    // Taken out first, because a release throws if it finds a canary changed.
    const auto release = std::move(waiting_.front());
    waiting_.pop_front();
    release();
  }
}

}  // namespace kvgate::allocator
