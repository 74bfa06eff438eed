// What a worker can be asked to do, and the state that it keeps between requests.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/launch/timing/input_server.hpp"
#include "harness/launch/timing/timed_case.hpp"
#include "harness/launch/trial.hpp"
#include "kvgate/operator.h"

namespace kvgate::harness {

class Service {
 public:
  // Throws BadInput.
  Service(const kvgate_library& library, std::vector<const kvgate_operator_library*> operators);

  // The descriptions of the user's operators, once each reference has run on its default case.
  std::vector<std::string> validated_operators() const;
  const std::vector<KernelInfo>& catalogue() const { return catalogue_; }

  // Comes before all that follows. An empty `kernel_name` stands for any. A second call changes
  // the kernel and keeps the device.
  void open(const DeviceName& device, std::string kernel_name, std::string options,
            std::string declared);
  DeviceContext& context() { return context_.value(); }

  // Empty if the kernel supports the case.
  std::string why_unsupported(const Case& c);
  Notes check(const Case& c, const std::string& check, const Guarding& guarding);

  Needs needs(const Case& c);
  void load(const Case& c, const std::string& handle);
  TimedCase& loaded() { return loaded_.value(); }
  InputServer& server() { return server_.value(); }
  void unload();

  // After an error, throws DeviceFault if that was its real cause.
  void settle();

 private:
  Kernel& kernel_for(const Case& c);

  const kvgate_library& library_;
  std::vector<const Operator*> operators_;
  std::vector<KernelInfo> catalogue_;
  std::string kernel_name_;
  std::string options_;
  std::string declared_;
  std::optional<DeviceContext> context_;
  std::optional<InputServer> server_;
  std::map<std::string, Kernel> kernels_;  // By operator.
  std::optional<Trial> trial_;
  std::optional<TimedCase> loaded_;
};

}  // namespace kvgate::harness
