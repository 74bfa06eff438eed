#include "harness/launch/stream_order.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "harness/devices/memory/findings.hpp"

namespace kvgate::harness {
namespace {

void join(std::map<Stream, Index>& into, const std::map<Stream, Index>& other) {
  for (const auto& [stream, step] : other) into[stream] = std::max(into[stream], step);
}

Failure missing_order(const StreamOrder::Place& source, const StreamOrder::Place& target,
                      const std::string& what) {
  return Failure({"missing_order",
                  source.name + ": " + what,
                  fmt::format("missing order: the copy of {} from {} to {} {}", source.name,
                              place_name(source.device), place_name(target.device), what),
                  {{"buffer", source.name},
                   {"from_device", Index{source.device}},
                   {"to_device", Index{target.device}}}});
}

}  // namespace

bool StreamOrder::Moment::within(const Progress& progress) const {
  const auto known = progress.find(stream);
  return known != progress.end() && known->second >= step;
}

const StreamOrder::Progress& StreamOrder::advance(Stream stream) {
  auto& progress = streams_[stream];
  join(progress, host_);
  ++progress[stream];
  return progress;
}

void StreamOrder::copy(Stream stream, const void* to, const void* from, Index bytes) {
  auto source = locate_(from);
  // Within one device, it is the stream that says where a copy comes from.
  const int queued_by = locate_(stream).device;
  if (source.device == locate_(to).device && queued_by != KVGATE_HOST_MEMORY)
    source.device = queued_by;
  const auto& progress = advance(stream);
  const Copy copy{static_cast<const std::byte*>(to), bytes, source, locate_(to),
                  Moment{stream, progress.at(stream)}};
  for (const auto& earlier : in_use_) {
    const bool overlaps = std::less()(copy.to, earlier.to + earlier.bytes) &&
                          std::less()(earlier.to, copy.to + copy.bytes);
    if (overlaps && !earlier.consumed.within(progress)) {
      throw missing_order(copy.source, copy.target,
                          "does not wait for an earlier call that still uses its target");
    }
  }
  pending_.push_back(copy);
}

void StreamOrder::wait(Stream stream, Event event) { join(streams_[stream], events_[event]); }

void StreamOrder::synchronize(Stream stream) { join(host_, streams_[stream]); }

void StreamOrder::synchronize_all() {
  for (const auto& [stream, progress] : streams_) join(host_, progress);
  in_use_.clear();
}

void StreamOrder::end_call(Stream stream, int device) {
  const auto& progress = advance(stream);
  for (auto& copy : std::exchange(pending_, {})) {
    if (copy.target.device != device) continue;
    if (!copy.queued.within(progress)) {
      throw missing_order(copy.source, copy.target, "is not awaited by the call's stream");
    }
    copy.consumed = {stream, progress.at(stream)};
    in_use_.push_back(copy);
  }
}

}  // namespace kvgate::harness
