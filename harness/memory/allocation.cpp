#include "harness/memory/allocation.hpp"

#include <algorithm>
#include <cstring>

#include "harness/core/error.hpp"
#include "harness/memory/findings.hpp"

namespace kvgate::harness {
namespace {

// Unmapped on each side. A sparse buffer gets more, so that an offset that wraps lands there.
constexpr Index dense_moat = Index{1} << 28;
constexpr Index sparse_moat = Index{1} << 34;
constexpr Index max_canary_bytes = Index{1} << 15;
// The harness's own copies have a stream that no kernel is given.
constexpr int transfer_stream_index = -2;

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

}  // namespace

Allocation::Allocation(Device& device, AllocationRequest request, const Guarding& guarding)
    : device_(device),
      request_(std::move(request)),
      write_protected_(request_.read_only && guarding.mode == GuardMode::pages) {
  const Index bytes = request_.bytes;
  const Index alignment = request_.alignment;
  const auto room = room_for(request_, guarding);
  const Index least_before = round_up(room.before, alignment);
  const Index span =
      round_up(std::max<Index>(1, least_before + bytes + room.after), device.granule());
  const Index before =
      room.flush == Edge::start ? least_before : round_down(span - room.after - bytes, alignment);
  const Index after = span - before - bytes;

  const Index moat = request_.live.size() > 1 ? sparse_moat : dense_moat;
  const Index reserved = span + 2 * moat;
  reservation_.reset(device.reserve(reserved),
                     [&device, reserved](std::byte* begin) { device.release(begin, reserved); });
  data_ = reservation_.get() + moat + before;
  map_live_ranges(before, after);
  set_access(Access::write);

  if (request_.fill) fill(*request_.fill);
  if (guarding.mode == GuardMode::none) return;
  if (before > 0 && request_.live.front().begin == 0) {
    canaries_.push_back({-std::min(before, max_canary_bytes), 0});
  }
  if (after > 0 && request_.live.back().end == bytes) {
    canaries_.push_back({bytes, bytes + std::min(after, max_canary_bytes)});
  }
  for (const auto& [begin, end] : canaries_) fill_range(begin, end, request_.canary);
}

void Allocation::map_live_ranges(Index before, Index after) {
  // In whole granules, counted from the first that the buffer or its room touches.
  const Index granule = device_.granule();
  std::vector<ByteRange> merged;
  for (const auto& live : request_.live) {
    const Index begin = live.begin == 0 ? 0 : round_down(before + live.begin, granule);
    const Index end =
        round_up(before + live.end + (live.end == request_.bytes ? after : 0), granule);
    if (!merged.empty() && begin <= merged.back().end) {
      merged.back().end = end;
    } else {
      merged.push_back({begin, end});
    }
  }
  for (const auto& [begin, end] : merged) {
    const Span span{data_ - before + begin, end - begin, request_.device};
    device_.map(span);
    mappings_.emplace_back(new Span(span), [&device = device_](const Span* mapped) {
      device.unmap(*mapped);
      delete mapped;
    });
  }
}

bool Allocation::contains(const void* pointer) const {
  return std::less_equal<const void*>()(data_, pointer) &&
         std::less<const void*>()(pointer, data_ + request_.bytes);
}

void Allocation::write(const std::byte* host) {
  set_access(Access::write);
  for (const auto& [begin, end] : request_.live) {
    device_.copy(transfer_stream(), data_ + begin, host + begin, end - begin);
  }
  device_.synchronize(transfer_stream());
  set_access(resting_access());
}

void Allocation::read(std::byte* host) {
  for (const auto& [begin, end] : request_.live) {
    device_.copy(transfer_stream(), host + begin, data_ + begin, end - begin);
  }
  device_.synchronize(transfer_stream());
}

void Allocation::fill(std::uint32_t word) { fill_range(0, request_.bytes, word); }

void Allocation::set_revoked(bool revoked) {
  revoked_ = revoked;
  set_access(resting_access());
}

void Allocation::check_canaries() {
  if (write_protected_ || revoked_ || mappings_.empty()) return;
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
    throw Failure(out_of_bounds({request_.name, request_.bytes, Access::write, edge, distance}));
  }
}

void Allocation::set_access(Access access) {
  if (access == access_) return;
  for (const auto& span : mappings_) device_.protect(*span, access);
  access_ = access;
}

Access Allocation::resting_access() const {
  if (revoked_) return Access::none;
  return write_protected_ ? Access::read : Access::write;
}

Stream Allocation::transfer_stream() const {
  return device_.stream(request_.device, transfer_stream_index);
}

void Allocation::fill_range(Index begin, Index end, std::uint32_t word) {
  device_.fill(transfer_stream(), data_ + begin, end - begin, word);
  device_.synchronize(transfer_stream());
}

}  // namespace kvgate::harness
