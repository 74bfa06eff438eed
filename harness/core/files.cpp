#include "harness/core/files.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include <iconv.h>
#include <map>
#include <mutex>
#include "harness/core/error.hpp"
#include "harness/core/scope_exit.hpp"

namespace kvgate::harness {
namespace {

constexpr std::uintmax_t max_utf16_bytes = 1U << 30;

std::mutex claims_mutex;
std::map<Path, std::string> claims;  // The flag of an output, or nothing for an input.

Path identity_of(const Path& path) {
  std::error_code ignored;
  return weakly_canonical(absolute(path, ignored), ignored);
}

BadInput unreadable(const Path& path) {
  return BadInput("cannot read {}: {}", path.string(), std::strerror(errno));
}

std::string read_rest(const File& file, const Path& path, std::uintmax_t max_bytes) {
  std::string content;
  std::array<char, 1 << 16> block{};
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    content.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
    if (content.size() > max_bytes) {
      throw BadInput("{} is larger than the limit of {} MiB", path.string(), max_bytes >> 20);
    }
  }
  if (!file || std::ferror(file.get()) != 0) throw unreadable(path);
  return content;
}

std::string utf8_of(std::string utf16, const Path& path) {
  auto* const converter = iconv_open("UTF-8", "UTF-16");
  const ScopeExit release([&] { iconv_close(converter); });
  std::string utf8(2 * utf16.size(), '\0');
  char* from = utf16.data();
  char* to = utf8.data();
  auto unread = utf16.size();
  auto room = utf8.size();
  iconv(converter, &from, &unread, &to, &room);
  if (unread > 0) throw BadInput("{} is not text; save it as UTF-8", path.string());
  utf8.resize(utf8.size() - room);
  return utf8;
}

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

File open_text(const Path& path) {
  note_input(path);
  File file(std::fopen(path.c_str(), "rbe"));
  if (!file) throw unreadable(path);
  // UTF-8 has neither of the bytes of UTF-16's mark.
  if (std::ungetc(std::fgetc(file.get()), file.get()) < 0xfe) return file;
  const auto text = utf8_of(read_rest(file, path, max_utf16_bytes), path);
  file.reset(fmemopen(nullptr, text.size() + 1, "w+"));
  std::fwrite(text.data(), 1, text.size(), file.get());
  std::fseek(file.get(), 0, SEEK_SET);
  return file;
}

std::string read_text(const Path& path, std::uintmax_t max_bytes) {
  return read_rest(open_text(path), path, max_bytes);
}

std::string read_file(const Path& path, std::uintmax_t max_bytes) {
  return read_rest(File(std::fopen(path.c_str(), "rbe")), path, max_bytes);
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
  const auto message = fmt::format("cannot write {}: {}", path.string(), std::strerror(cause));
  if (cause == ENOSPC || cause == EDQUOT || cause == EFBIG || cause == EIO) {
    throw CannotRun("{}", message);
  }
  throw BadInput("{}", message);
}

bool is_same_place(const Path& a, const Path& b) { return identity_of(a) == identity_of(b); }

void note_input(const Path& path) {
  const std::scoped_lock lock(claims_mutex);
  claims.emplace(identity_of(path), "");
}

void claim_output(const std::string& flag, const Path& path, bool rewrites) {
  std::error_code ignored;
  if (path.empty() || is_other(path, ignored)) return;
  auto place = identity_of(path);
  if (is_directory(place, ignored)) throw BadInput("{}: {} is a folder", flag, path.string());
  const std::scoped_lock lock(claims_mutex);
  const auto [claim, fresh] = claims.emplace(place, flag);
  auto& holder = claim->second;
  if (!fresh && holder.empty() && !rewrites) {
    throw BadInput("{} would replace {}, which this command reads", flag, path.string());
  }
  if (!holder.empty() && holder != flag) {
    throw BadInput("{} and {} name the same file, {}", holder, flag, path.string());
  }
  holder = flag;
  bool is_parent = false;
  for (; !exists(place, ignored); is_parent = true) place = place.parent_path();
  if (access(place.c_str(), W_OK) != 0 || (is_parent && !is_directory(place, ignored))) {
    throw BadInput("{}: cannot write {}", flag, path.string());
  }
}

}  // namespace kvgate::harness
