#include "harness/core/fingerprint.hpp"

#include <fmt/format.h>
#include <link.h>
#include <cstring>
#include <fstream>
#include <mutex>
#include <set>
#include <utility>
#include "harness/core/hash.hpp"

namespace kvgate::harness {
namespace {

// The start of a library holds its build id.
constexpr std::size_t start_bytes = 1U << 16;

std::mutex sources_mutex;
std::set<std::string> sources;
std::vector<std::string> new_sources;

std::uint64_t stamp_of(const Path& file) {
  std::error_code ignored;
  return mix(file_size(file, ignored), last_write_time(file, ignored).time_since_epoch().count());
}

std::uint64_t stamp_of_folder(const Path& folder) {
  std::uint64_t sum = 0;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(
           folder, std::filesystem::directory_options::skip_permission_denied, ignored)) {
    const auto& name = entry.path().native();
    if (!entry.is_regular_file(ignored) || name.find("/__pycache__/") != std::string::npos)
      continue;
    sum += mix(hash_text(name), stamp_of(entry.path()));
  }
  return sum;
}

}  // namespace

std::string fingerprint(const Path& path, std::uintmax_t max_bytes) {
  std::error_code ignored;
  if (is_directory(path, ignored)) return fmt::format("{:016x}", stamp_of_folder(path));
  if (!is_regular_file(path, ignored)) return "";
  const auto bytes = file_size(path);
  std::string start(bytes > max_bytes ? start_bytes : bytes, '\0');
  std::ifstream(path).read(start.data(), std::ssize(start));
  return fmt::format("{:016x}",
                     bytes > max_bytes ? mix(bytes, hash_text(start)) : hash_text(start));
}

void note_source(const std::string& path) {
  // What a compiler has cached there is made from other sources, and may be made anew.
  for (const char* cache : {"/.cache/", "/.triton/cache/", "/.deep_gemm/"}) {
    if (path.find(cache) != std::string::npos && path.ends_with(".so")) return;
  }
  const std::scoped_lock lock(sources_mutex);
  if (sources.insert(path).second) new_sources.push_back(path);
}

void note_loaded_libraries() {
  static const auto program = std::filesystem::read_symlink("/proc/self/exe");
  note_source(program);
  const auto note = [](dl_phdr_info* library, std::size_t /*size*/, void* /*nothing*/) {
    if (std::strchr(library->dlpi_name, '/') != nullptr) note_source(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(note, nullptr);
}

std::vector<std::string> take_new_sources() {
  const std::scoped_lock lock(sources_mutex);
  return std::exchange(new_sources, {});
}

}  // namespace kvgate::harness
