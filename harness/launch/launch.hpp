// A problem in guarded device memory, and the calls of a kernel on it.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "harness/launch/kernel.hpp"

namespace kvgate::harness {

struct LaunchOptions {
  Edge edge = Edge::end;
  bool least_aligned = false;       // Each buffer at an odd multiple of its alignment, if flush at
                                    // its start.
  std::uint32_t poison = nan_word;  // In an arbitrary workspace, and in shared memory.
  int device = 0;                   // The logical device of the stream and the buffers.
  std::optional<int> current = {};  // The current device during a call, if it is another.
  int stream = 0;                   // Which of that device's streams; 0 to 15.
  std::optional<Partition> partition = {};  // Whose stream takes the place of that one.
  // Whether the other devices' memory is revoked during a call, which waits for all queued work.
  bool isolated = true;
  std::map<std::string, int> misplaced = {};   // Buffers that lie elsewhere, and where.
  std::shared_ptr<Allocation> workspace = {};  // Another launch's, if it is large enough.
  // Changes what the kernel is told of a tensor.
  std::function<void(kvgate_tensor&)> describe = {};
  // The caller queues the writes of the inputs: they are writable, and nothing comes between those
  // writes and the kernel.
  bool fed_by_stream = false;
};

// Functions throw Failure, NotSupported or DeviceFault for what the kernel does.
class Launch {
 public:
  // Allocates the buffers and loads the problem. One with no host memory is left to the caller.
  Launch(Kernel& kernel, const Prepared& prepared, LaunchOptions options = {});
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  ~Launch();

  // Waits, then writes over every buffer with those of a problem of the same layout.
  void load(const Problem& problem);
  // As load, for a caller that has queued the writes itself.
  void assume(const Problem& problem) { problem_ = problem; }

  // These queue work and do not wait for it.
  void plan();
  void run();
  // A graph of `run`; calling the result queues it.
  Task capture();

  void wait();
  // Waits, checks the canaries, the inputs and the gaps, and gives the problem as the kernel left
  // it.
  Problem collect();
  // Plans, runs and collects.
  Problem execute();

  // As it was last loaded.
  const Problem& problem() const { return problem_; }
  Stream stream() const { return stream_; }
  const std::shared_ptr<Allocation>& workspace() const { return workspace_; }
  Allocation& allocation(std::size_t buffer) const { return *buffers_[buffer]; }
  // The outputs that the last run left in the kernel's own memory.
  const std::map<std::string, kvgate_tensor>& returned() const { return returned_; }

 private:
  enum class Step { plan, run };

  AllocationRequest request_for(std::size_t index) const;
  void isolate();
  void isolate_device(std::optional<int> device);
  void call(Step step);
  void check_inputs();

  Kernel& kernel_;
  DeviceContext& context_;
  Problem problem_;
  Declaration declaration_;
  LaunchOptions options_;
  Stream stream_;
  std::vector<std::shared_ptr<Allocation>> buffers_;
  std::shared_ptr<Allocation> workspace_;
  std::map<std::string, kvgate_tensor> returned_;
  bool capturing_ = false;
};

}  // namespace kvgate::harness
