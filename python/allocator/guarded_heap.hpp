// When the guarded memory of a framework's allocator may be given back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <vector>

namespace kvgate::allocator {

using CaptureId = std::uint64_t;

class GuardedHeap {
 public:
  // Waits for queued work, then unmaps.
  using Release = std::function<void()>;

  // Each freed block still holds a granule, and waiting for the device at each one is slow.
  static constexpr std::size_t max_waiting_blocks = 64;
  static constexpr std::size_t max_waiting_bytes = std::size_t{1} << 32;

  // A block that is allocated during a capture names it.
  void add(void* data, std::size_t bytes, std::optional<CaptureId> capture, Release release);
  // Never waits, so it is safe during a capture.
  void free(void* data);

  bool crowded() const;
  // Releases the freed blocks, but for those of the last `captures_kept` captures, whose graphs may
  // still be replayed. No capture may be under way.
  void drain(std::size_t captures_kept = std::numeric_limits<std::size_t>::max());

 private:
  struct Block {
    std::size_t bytes;
    std::optional<CaptureId> capture;
    Release release;
  };

  std::map<void*, Block> live_;
  std::deque<Release> waiting_;
  std::size_t waiting_bytes_ = 0;
  std::map<CaptureId, std::vector<Release>> in_graphs_;
};

}  // namespace kvgate::allocator
