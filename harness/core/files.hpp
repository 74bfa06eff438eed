// Where kvgate's own files are, and safe reading and writing of anyone's.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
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

// Throws BadInput if the file cannot be read or has more than `max_bytes`.
std::string read_file(const Path& path, std::uintmax_t max_bytes);

// A reader sees the old file or the new one, never a part. Throws BadInput.
void write_file(const Path& path, std::string_view content);

// The same for content that comes in pieces: `produce` is called once, and calls `put` for each.
using Put = std::function<void(std::string_view)>;
void stream_file(const Path& path, const std::function<void(const Put& put)>& produce);

}  // namespace kvgate::harness
