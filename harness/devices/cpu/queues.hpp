// Streams of the cpu device. A task runs only when something waits for it, which is the latest
// order that a GPU may choose: a missing wait shows every time.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "harness/devices/device.hpp"

namespace kvgate::harness {

class Queues {
 public:
  Stream stream(int device, int index) { return &queues_[{device, index}]; }
  void enqueue(Stream stream, Task task);
  Event record(Stream stream);
  void wait(Stream stream, Event event);
  void synchronize(Stream stream);
  void synchronize_all();
  void forget_events() { marks_.clear(); }
  Task capture(Stream stream, const Task& launch);

 private:
  struct Queue {
    std::deque<Task> tasks;
    Index done = 0;
    bool capturing = false;
  };
  // An event: the point in a queue after so many tasks.
  struct Mark {
    Queue* queue;
    Index tasks;
    bool captured;
  };

  Queue& find(Stream stream);
  static void run_to(const Mark& mark);

  std::map<std::pair<int, int>, Queue> queues_;
  std::deque<Mark> marks_;
  std::vector<Task> recording_;
};

}  // namespace kvgate::harness
