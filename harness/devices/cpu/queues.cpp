#include "harness/devices/cpu/queues.hpp"

#include "harness/core/scope_exit.hpp"

namespace kvgate::harness {

void Queues::enqueue(Stream stream, Task task) {
  auto& queue = find(stream);
  if (queue.capturing) {
    recording_.push_back(std::move(task));
  } else {
    queue.tasks.push_back(std::move(task));
  }
}

Event Queues::record(Stream stream) {
  auto& queue = find(stream);
  return &marks_.emplace_back(Mark{&queue, queue.done + std::ssize(queue.tasks), queue.capturing});
}

void Queues::wait(Stream stream, Event event) {
  const auto mark = *static_cast<const Mark*>(event);
  // A stream joins a capture by waiting for one of its events; the recording is in order already.
  if (mark.captured) {
    find(stream).capturing = mark.queue->capturing;
  } else {
    enqueue(stream, [mark] { run_to(mark); });
  }
}

void Queues::synchronize(Stream stream) {
  auto& queue = find(stream);
  if (queue.capturing) {
    throw Failure({"not_capturable", "", "the kernel waited for a stream during graph capture"});
  }
  run_to({&queue, queue.done + std::ssize(queue.tasks), false});
}

void Queues::synchronize_all() {
  for (auto& entry : queues_) synchronize(&entry.second);
}

Task Queues::capture(Stream stream, const Task& launch) {
  const ScopeExit end_capture([this] {
    for (auto& entry : queues_) entry.second.capturing = false;
    recording_.clear();
  });
  find(stream).capturing = true;
  launch();
  return [this, stream, tasks = recording_] {
    for (const auto& task : tasks) enqueue(stream, task);
  };
}

// As in CUDA, the null stream is a default one that is no call's.
Queues::Queue& Queues::find(Stream stream) {
  return stream == nullptr ? queues_[{0, -1}] : *static_cast<Queue*>(stream);
}

void Queues::run_to(const Mark& mark) {
  auto& queue = *mark.queue;
  while (queue.done < mark.tasks) {
    const auto task = std::move(queue.tasks.front());
    queue.tasks.pop_front();
    ++queue.done;
    task();
  }
}

}  // namespace kvgate::harness
