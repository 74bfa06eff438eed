// Follows the copies, events and waits that go through the host services, and finds a missing order
// whether or not the race happens to be lost.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "harness/devices/device.hpp"

namespace kvgate::harness {

// Functions throw a Failure of kind "missing_order".
class StreamOrder {
 public:
  struct Place {
    std::string name;
    int device;
  };

  // `locate` is given addresses and streams.
  explicit StreamOrder(std::function<Place(const void*)> locate) : locate_(std::move(locate)) {}

  void copy(Stream stream, const void* to, const void* from, Index bytes);
  void record(Stream stream, Event event) { events_[event] = advance(stream); }
  void wait(Stream stream, Event event);
  void synchronize(Stream stream);
  void synchronize_all();

  // A kernel's `run` has returned: the copies since the last one are taken to be its inputs.
  void end_call(Stream stream, int device);

 private:
  // For each stream, how much of its work is known to have ended.
  using Progress = std::map<Stream, Index>;

  struct Moment {
    Stream stream;
    Index step;
    bool within(const Progress& progress) const;
  };
  struct Copy {
    const std::byte* to;
    Index bytes;
    Place source;
    Place target;
    Moment queued;
    Moment consumed = {};
  };

  const Progress& advance(Stream stream);

  std::function<Place(const void*)> locate_;
  std::map<Stream, Progress> streams_;
  std::map<Event, Progress> events_;
  Progress host_;
  std::vector<Copy> pending_;
  std::vector<Copy> in_use_;
};

}  // namespace kvgate::harness
