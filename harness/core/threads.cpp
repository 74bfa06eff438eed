#include "harness/core/threads.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

namespace kvgate::harness {

void in_threads(Index count, Index threads, const std::function<void(Index)>& work) {
  std::atomic<Index> next = 0;
  std::mutex mutex;
  std::exception_ptr error;
  const auto take_turns = [&] {
    try {
      for (Index i = next++; i < count; i = next++) work(i);
    } catch (...) {
      const std::scoped_lock lock(mutex);
      if (!error) error = std::current_exception();
      next = count;
    }
  };
  {
    std::vector<std::jthread> others(std::max<Index>(std::min(count, threads) - 1, 0));
    for (auto& thread : others) thread = std::jthread(take_turns);
    take_turns();
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace kvgate::harness
