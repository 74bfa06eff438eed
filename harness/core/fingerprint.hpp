// Tells whether code has changed since a verdict was given on it.
#pragma once

#include <string>
#include <vector>
#include "harness/core/files.hpp"

namespace kvgate::harness {

// Of a file's contents or, above `max_bytes`, of its size and its start. A folder's is of the
// names, sizes and times of its files. Empty if there is no such file.
std::string fingerprint(const Path& path, std::uintmax_t max_bytes = 1U << 24);

// The files and folders whose code has run: in a worker its own, and in kvgate its workers'.
void note_source(const std::string& path);
// Notes the program of this process, and the libraries that it has loaded.
void note_loaded_libraries();
// Those that were noted since the last call.
std::vector<std::string> take_new_sources();

}  // namespace kvgate::harness
