// A timing run's dealings with its input server. If that fails, the workers do without it.
#pragma once

#include "harness/workers/worker.hpp"

namespace kvgate::harness {

class BenchSupply {
 public:
  explicit BenchSupply(Worker& server) : server_(server) {}

  // Each has an empty handle if there is none to be had.
  Supply inputs(const Case& c, const Needs& needs);
  Supply test(const Case& c, const Needs& needs);

  // Runs what the worker has loaded on other inputs. Throws as Worker does.
  Notes verify(Worker& worker, const Case& c, const Needs& needs);
  // Ends the life of every shared copy.
  void clear();

 private:
  Worker& server_;
};

}  // namespace kvgate::harness
