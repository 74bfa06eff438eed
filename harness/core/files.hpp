// Where kvgate's own files are, and safe reading and writing of anyone's.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace kvgate::harness {

using Path = std::filesystem::path;

// The installed tree or the build tree: the folder that holds bin/, lib/ and share/.
const Path& prefix_folder();
inline Path share_folder() { return prefix_folder() / "share/kvgate"; }

// The names, less `extension`, of the files in `folder` that have it; sorted.
std::vector<std::string> stems_in(const Path& folder, std::string_view extension);

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

// A user's text file as UTF-8, though it may have been saved as UTF-16. It is noted as an input.
// Throws BadInput.
File open_text(const Path& path);
// All of that.
std::string read_text(const Path& path, std::uintmax_t max_bytes);

// Throws BadInput if the file cannot be read or has more than `max_bytes`.
std::string read_file(const Path& path, std::uintmax_t max_bytes);

// A reader sees the old file or the new one, never a part. Throws CannotRun if the disk is full or
// failing, and otherwise BadInput.
void write_file(const Path& path, std::string_view content);

// The same for content that comes in pieces: `produce` is called once, and calls `put` for each.
using Put = std::function<void(std::string_view)>;
void stream_file(const Path& path, const std::function<void(const Put& put)>& produce);

// The files of one command, so that none of its outputs replaces an input or another output.
void note_input(const Path& path);
// Whether they name one file, which need not exist.
bool is_same_place(const Path& a, const Path& b);
// Throws BadInput if it would, or if the file could not be written. It touches nothing, and an
// empty path is no output. `rewrites` allows a file that the command reads in order to add to it.
void claim_output(const std::string& flag, const Path& path, bool rewrites = false);

}  // namespace kvgate::harness
