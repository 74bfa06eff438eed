#include "harness/suites/inputs/trace.hpp"

#include <algorithm>
#include <map>

#include "harness/cases/lengths.hpp"
#include "harness/core/error.hpp"
#include "harness/core/hash.hpp"
#include "harness/suites/inputs/trace_rows.hpp"

namespace kvgate::harness {
namespace {

class Batch {
 public:
  void add(const Request& request) {
    // A last block that is not full is not shared.
    const auto whole = std::min(std::ssize(request.blocks), request.prompt / trace_block_tokens);
    const auto end = request.blocks.begin() + whole;
    if (lengths_.empty()) shared_.assign(request.blocks.begin(), end);
    shared_.erase(std::mismatch(shared_.begin(), shared_.end(), request.blocks.begin(), end).first,
                  shared_.end());
    lengths_.push_back(std::min(request.length(), max_length));
  }

  Index size() const { return std::ssize(lengths_); }
  Index prefix() const { return size() > 1 ? std::ssize(shared_) * trace_block_tokens : 0; }
  Index tokens_saved() const { return prefix() * (size() - 1); }

  Pairs axes() const {
    return {{"batch", std::to_string(size())},
            {"len", len_of(lengths_)},
            {"prefix", std::to_string(prefix())}};
  }

 private:
  std::vector<Index> lengths_;
  std::vector<Index> shared_;
};

// Requests with the same second block: the first is often a system prompt that all of them have.
class Conversations {
 public:
  void add(const Request& request) {
    if (request.blocks.size() < 2) return;
    const auto known = batches_.find(request.blocks[1]);
    if (known != batches_.end()) {
      if (known->second.size() < most_requests) known->second.add(request);
    } else if (blocks_ < most_blocks) {
      blocks_ += std::ssize(request.blocks);
      batches_[request.blocks[1]].add(request);
    }
  }

  Batch most_shared() const {
    Batch best;
    for (const auto& [block, batch] : batches_) {
      if (batch.tokens_saved() > best.tokens_saved()) best = batch;
    }
    return best;
  }

 private:
  static constexpr Index most_requests = 8;
  static constexpr Index most_blocks = 1 << 18;

  std::map<Index, Batch> batches_;
  Index blocks_ = 0;
};

}  // namespace

std::vector<Pairs> trace_batches(const Path& path, const std::vector<Index>& sizes) {
  // Each row draws a number from its place, and the sample is the rows that drew the least.
  const auto wanted = static_cast<std::size_t>(std::ranges::max(sizes));
  std::map<std::uint64_t, Request> sample;
  std::uint64_t rows = 0;
  Request longest;
  Conversations conversations;
  read_requests(path, [&](const Request& request) {
    const auto draw = mix(rows++);
    if (sample.size() < wanted || draw < sample.rbegin()->first) sample.emplace(draw, request);
    if (sample.size() > wanted) sample.erase(std::prev(sample.end()));
    if (request.length() > longest.length()) longest = request;
    conversations.add(request);
  });
  if (rows == 0) throw BadInput("{} has no requests", path.string());

  std::vector<Batch> batches(1);
  batches.front().add(longest);
  for (const Index size : sizes) {
    auto& batch = batches.emplace_back();
    for (const auto& [draw, request] : sample) {
      if (batch.size() < size) batch.add(request);
    }
  }
  batches.push_back(conversations.most_shared());

  std::vector<Pairs> axes;
  for (const auto& batch : batches) {
    if (batch.size() > 0 && std::ranges::count(axes, batch.axes()) == 0) {
      axes.push_back(batch.axes());
    }
  }
  return axes;
}

}  // namespace kvgate::harness
