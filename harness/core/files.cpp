#include "harness/core/files.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "harness/core/error.hpp"

namespace kvgate::harness {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

bool write_whole(const Path& path, const std::function<void(const Put&)>& produce) {
  const File file(std::fopen(path.c_str(), "wbe"));
  if (!file) return false;
  produce([&](std::string_view piece) { std::fwrite(piece.data(), 1, piece.size(), file.get()); });
  // fsync gives EINVAL for a pipe or a terminal, which has nothing to sync.
  return std::fflush(file.get()) == 0 && std::ferror(file.get()) == 0 &&
         (fsync(fileno(file.get())) == 0 || errno == EINVAL);
}

}  // namespace

const Path& prefix_folder() {
  static const Path prefix = [] {
    Dl_info library{};
    dladdr(reinterpret_cast<const void*>(&prefix_folder), &library);
    return std::filesystem::canonical(library.dli_fname).parent_path().parent_path();
  }();
  return prefix;
}

std::vector<std::string> stems_in(const Path& folder, std::string_view extension) {
  std::vector<std::string> stems;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder, missing)) {
    if (entry.path().extension() == extension) stems.push_back(entry.path().stem());
  }
  std::ranges::sort(stems);
  return stems;
}

std::string read_file(const Path& path, std::uintmax_t max_bytes) {
  const File file(std::fopen(path.c_str(), "rbe"));
  std::string content;
  std::array<char, 1 << 16> block{};
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    content.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
    if (content.size() > max_bytes) {
      throw BadInput("{} is larger than the limit of {} MiB", path.string(), max_bytes >> 20);
    }
  }
  if (!file || std::ferror(file.get()) != 0) {
    throw BadInput("cannot read {}: {}", path.string(), std::strerror(errno));
  }
  return content;
}

void write_file(const Path& path, std::string_view content) {
  stream_file(path, [&](const Put& put) { put(content); });
}

void stream_file(const Path& path, const std::function<void(const Put&)>& produce) {
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  // A device, a pipe or a link is written through, not replaced.
  const auto status = std::filesystem::symlink_status(path, ignored);
  const bool through = exists(status) && !is_regular_file(status);
  const Path draft = through ? path : Path(fmt::format("{}.{}.tmp", path.string(), getpid()));
  if (write_whole(draft, produce) && (through || std::rename(draft.c_str(), path.c_str()) == 0)) {
    return;
  }
  const int cause = errno;
  if (!through) std::filesystem::remove(draft, ignored);
  throw BadInput("cannot write {}: {}", path.string(), std::strerror(cause));
}

}  // namespace kvgate::harness
