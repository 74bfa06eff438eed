// What `--kernel LIBRARY[:NAME][,option=value...]` asks for.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/core/files.hpp"

namespace kvgate::harness {

// Lists a worker's --operator files, one a line.
constexpr const char* operators_variable = "KVGATE_OPERATORS";

struct KernelSpec {
  // Throws BadInput.
  static KernelSpec parse(const std::string& text, const std::vector<std::string>& operators = {});

  // As --kernel takes it.
  std::string text() const;
  // For results: free of folders and interpreters, so that two builds of a kernel share it.
  std::string label() const;

  // What its worker needs beside this process's variables.
  std::map<std::string, std::string> environment() const;

  std::string library;        // As it was given.
  Path file;                  // Absolute; for a Python module, its name and ".py".
  std::string name = {};      // Empty for every kernel of the library.
  std::string options = {};   // For the kernel's setup.
  std::string python = {};    // The interpreter, if the option `python` named one.
  std::string declared = {};  // From the options `declare.KEY`: added to each declaration.
  std::vector<std::string> operators = {};  // The files of --operator.
  std::vector<std::string> command = {};    // Starts its worker.
  bool interprets = false;                  // Triton kernels run in its interpreter, on cpu.
};

// The libraries and adapters that come with kvgate.
std::vector<std::string> builtin_libraries();

}  // namespace kvgate::harness
