#include "harness/devices/memory/allocation.hpp"

#include <algorithm>
#include <cstring>

#include "harness/core/error.hpp"
#include "harness/devices/memory/findings.hpp"

namespace kvgate::harness {
namespace {

constexpr Index max_canary_bytes = Index{1} << 15;

struct Room {
  Index before = 0;
  Index after = 0;
  Edge flush = Edge::start;
};

Room room_for(const AllocationRequest& request, const Guarding& guarding) {
  const auto flush_at = [&](Edge edge, Index slack, Index other_side) {
    return edge == Edge::end ? Room{other_side, request.padding + slack, edge}
                             : Room{slack, request.padding + other_side, edge};
  };
  if (guarding.mode == GuardMode::none) return flush_at(Edge::start, 0, 0);
  if (guarding.mode == GuardMode::pages) return flush_at(request.edge, request.slack, 0);
  if (const auto& trap = guarding.only; trap && trap->buffer == request.name) {
    if (trap->kind == Trap::Kind::end) return flush_at(Edge::end, trap->slack, canary_room);
    if (trap->kind == Trap::Kind::start) return flush_at(Edge::start, trap->slack, canary_room);
  }
  return flush_at(request.edge, canary_room + request.slack, canary_room);
}

// In whole granules, counted from the region's start; `before` and `after` are the buffer's room.
std::vector<ByteRange> granules_of(const AllocationRequest& request, Index before, Index after,
                                   Index granule) {
  std::vector<ByteRange> merged;
  for (const auto& live : request.live) {
    const Index begin = live.begin == 0 ? 0 : round_down(before + live.begin, granule);
    const Index end =
        round_up(before + live.end + (live.end == request.bytes ? after : 0), granule);
    if (!merged.empty() && begin <= merged.back().end) {
      merged.back().end = end;
    } else {
      merged.push_back({begin, end});
    }
  }
  return merged;
}

}  // namespace

Allocation::Allocation(Device& device, RegionPool& pool, AllocationRequest request,
                       const Guarding& guarding)
    : device_(device),
      request_(std::move(request)),
      write_protected_(request_.read_only && guarding.mode == GuardMode::pages) {
  const Index bytes = request_.bytes;
  const Index alignment = request_.alignment;
  const auto room = room_for(request_, guarding);
  const Index least_before = round_up(room.before, alignment);
  const Index span = pool.size_for(least_before + bytes + room.after);
  const Index before =
      room.flush == Edge::start ? least_before : round_down(span - room.after - bytes, alignment);
  const Index after = span - before - bytes;

  region_ = pool.take({span, granules_of(request_, before, after, device.granule()),
                       request_.device, write_protected_});
  data_ = region_->begin() + before;

  if (request_.fill) fill_range(0, bytes, *request_.fill);
  if (guarding.mode == GuardMode::none) return;
  if (before > 0 && request_.live.front().begin == 0) {
    canaries_.push_back({-std::min(before, max_canary_bytes), 0});
  }
  if (after > 0 && request_.live.back().end == bytes) {
    canaries_.push_back({bytes, bytes + std::min(after, max_canary_bytes)});
  }
  for (const auto& [begin, end] : canaries_) fill_range(begin, end, request_.canary);
}

bool Allocation::contains(const void* pointer) const {
  return std::less_equal<const void*>()(data_, pointer) &&
         std::less<const void*>()(pointer, data_ + request_.bytes);
}

void Allocation::write(const std::byte* host) {
  queue_write(host);
  settle();
}

void Allocation::queue_write(const std::byte* host) {
  for (const auto& [begin, end] : request_.live) {
    device_.copy(transfer_stream(), writable() + begin, host + begin, end - begin);
  }
}

void Allocation::settle() {
  device_.synchronize(transfer_stream());
  region_->protect(resting_access());
}

void Allocation::read(std::byte* host) {
  for (const auto& [begin, end] : request_.live) {
    device_.copy(transfer_stream(), host + begin, data_ + begin, end - begin);
  }
  device_.synchronize(transfer_stream());
}

void Allocation::fill(std::uint32_t word) {
  fill_range(0, request_.bytes, word);
  settle();
}

void Allocation::set_revoked(bool revoked) {
  revoked_ = revoked;
  region_->protect(resting_access());
}

void Allocation::check_canaries() {
  if (write_protected_ || revoked_ || !region_->mapped()) return;
  for (const auto& [begin, end] : canaries_) {
    std::vector<std::byte> seen(end - begin);
    device_.copy(transfer_stream(), seen.data(), data_ + begin, end - begin);
    device_.synchronize(transfer_stream());
    std::vector<std::byte> expected(seen.size());
    repeat_word(expected.data(), end - begin, request_.canary);
    if (seen == expected) continue;
    // The changed byte that is furthest from the buffer.
    const Edge edge = begin < 0 ? Edge::start : Edge::end;
    const Index distance =
        edge == Edge::start
            ? seen.end() - std::ranges::mismatch(seen, expected).in1
            : seen.rend() - std::mismatch(seen.rbegin(), seen.rend(), expected.rbegin()).first;
    for (const auto& [from, to] : canaries_) fill_range(from, to, request_.canary);
    device_.synchronize(transfer_stream());
    throw Failure(out_of_bounds({request_.name, request_.bytes, Access::write, edge, distance}));
  }
}

Access Allocation::resting_access() const {
  if (revoked_) return Access::none;
  return write_protected_ ? Access::read : Access::write;
}

Stream Allocation::transfer_stream() const {
  return device_.stream(request_.device, Device::transfer_stream);
}

void Allocation::fill_range(Index begin, Index end, std::uint32_t word) {
  device_.fill(transfer_stream(), writable() + begin, end - begin, word);
}

}  // namespace kvgate::harness
