#include "harness/checks/check.hpp"
#include "harness/checks/variant.hpp"

namespace kvgate::harness {
namespace {

// It is not stock: a grid that is sized for the whole GPU is right wherever nobody divides one.
class OnPartition : public Check {
 public:
  OnPartition()
      : Check({.name = "partition",
               .help = "on a stream that has only 56 of the GPU's multiprocessors, and on 16",
               .stock = false}) {}

  void run(Trial& trial) const override {
    require_right_baseline(trial);
    Variant given(trial, trial.c(), Variant::Answer::same);
    Index fewest = 0;
    for (const int wanted : {56, 16}) {
      const auto partition = trial.device().partition(wanted);
      if (!partition) continue;
      fewest = partition->multiprocessors;
      try {
        given.require_pass(given.execute({.partition = partition}));
      } catch (Failure& failure) {
        failure.finding.message += fmt::format("; on {} multiprocessors", fewest);
        failure.finding.details["multiprocessors"] = fewest;
        throw;
      }
    }
    if (fewest == 0) throw NotSupported("this device cannot give a stream fewer multiprocessors");
    trial.notes().facts["multiprocessors"] = fewest;
  }
};

const bool partition_added = Checks::add(std::make_unique<OnPartition>());

}  // namespace
}  // namespace kvgate::harness
