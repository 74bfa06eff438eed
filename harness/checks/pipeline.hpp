// Steps on one set of buffers, queued with no wait between them, as an engine's scheduler does.
#pragma once

#include "harness/checks/variant.hpp"

namespace kvgate::harness {

class Pipeline {
 public:
  // The variants have one layout, with no sparse buffer. The last of them is run once, so that it
  // is what the buffers and the kernel's own memory hold when the first step starts.
  Pipeline(Kernel& kernel, const std::vector<const Variant*>& inputs, Index steps);

  enum class Producer {
    prompt,    // Plain copies, before the plan.
    crowding,  // The same, and the run has to share the device with other work.
    late,      // It lets the work behind it start, and writes afterwards; before the plan.
    late_data  // The same, and for all but tables and lengths it comes between plan and run.
  };
  // Queues the inputs, the plan, the run and a copy of the outputs.
  void queue(std::size_t input, Producer producer);

  // Waits, and gives each step's problem as the kernel left it.
  std::vector<Problem> collect();

 private:
  struct Step {
    std::size_t input;
    std::map<std::size_t, std::byte*> outputs = {};  // By buffer.
    std::map<std::string, kvgate_tensor> returned = {};
  };

  std::byte* take(Index bytes);
  std::byte* keep(const void* from, Index bytes);

  Device& device_;
  std::vector<const Variant*> inputs_;
  std::shared_ptr<Allocation> store_;  // Outlives the launch, which waits for the queued work.
  Launch launch_;
  Index used_ = 0;
  Index allowance_us_ = 0;  // For the host to queue a run, going by the previous one.
  std::vector<std::vector<Copy>> sources_;  // By input, then by buffer.
  std::vector<Step> steps_;
};

}  // namespace kvgate::harness
