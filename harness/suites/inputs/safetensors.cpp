#include "harness/suites/inputs/safetensors.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "harness/core/field.hpp"
#include "harness/core/json.hpp"
#include "harness/core/scope_exit.hpp"
#include "harness/core/text.hpp"

namespace kvgate::harness {
namespace {

using Bytes = std::span<const std::byte>;

// In the order of kvgate_dtype.
const std::vector<std::string> dtype_names{"F32",         "F16", "BF16", "F8_E4M3", "F8_E5M2",
                                           "F8_E4M3FNUZ", "I32", "I64",  "U8"};

template <class Number>
Number number_at(Bytes bytes, std::size_t index) {
  Number number{};
  std::memcpy(&number, bytes.data() + index * sizeof number, sizeof number);
  return number;
}

Bytes map_file(const Path& path, std::shared_ptr<const void>& storage) {
  std::error_code error;
  const auto size = std::filesystem::file_size(path, error);
  if (error) throw BadInput("cannot read {}: {}", path.string(), error.message());
  if (size < sizeof(std::uint64_t)) {
    throw BadInput("{} is truncated: {} bytes, and no header", path.string(), size);
  }
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const ScopeExit done([file] { close(file); });
  void* data = file < 0 ? MAP_FAILED : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  if (data == MAP_FAILED) throw BadInput("cannot read {}: {}", path.string(), std::strerror(errno));
  storage.reset(data, [size](void* mapped) { munmap(mapped, size); });
  return {static_cast<const std::byte*>(data), size};
}

kvgate_dtype read_dtype(const Field& field) {
  // Some engines keep packed caches in signed bytes, and masks in booleans.
  if (field.text() == "I8" || field.text() == "BOOL") return KVGATE_U8;
  const auto found = std::ranges::find(dtype_names, field.text());
  if (found == dtype_names.end()) field.fail(unknown("type", field.text(), dtype_names));
  return static_cast<kvgate_dtype>(found - dtype_names.begin());
}

StoredTensor read_tensor(const Field& entry, Bytes data) {
  StoredTensor tensor{read_dtype(entry.at("dtype")), {}, {}};
  auto bytes = static_cast<double>(element_bytes(tensor.dtype));
  for (const auto& size : entry.at("shape").list()) {
    tensor.shape.push_back(size.integer(0, Index{1} << 40));
    bytes *= static_cast<double>(tensor.shape.back());
  }
  const auto offsets = entry.at("data_offsets").list();
  if (offsets.size() != 2) entry.at("data_offsets").fail("expected a start and an end");
  const Index begin = offsets[0].integer(0);
  const Index end = offsets[1].integer(begin);
  if (end > std::ssize(data)) {
    entry.fail(fmt::format("the file is truncated: this tensor ends at byte {} of {} of data", end,
                           data.size()));
  }
  if (bytes != static_cast<double>(end - begin)) {
    entry.fail(fmt::format("{} takes {} bytes, but its offsets give it {}",
                           describe(tensor.dtype, tensor.shape), bytes, end - begin));
  }
  tensor.bytes = data.subspan(begin, end - begin);
  return tensor;
}

}  // namespace

std::vector<Index> StoredTensor::integers() const {
  if (dtype != KVGATE_I32 && dtype != KVGATE_I64) {
    throw BadInput("expected integers, got {}", describe(dtype, shape));
  }
  std::vector<Index> values(bytes.size() / element_bytes(dtype));
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] =
        dtype == KVGATE_I32 ? number_at<std::int32_t>(bytes, i) : number_at<Index>(bytes, i);
  }
  return values;
}

Safetensors Safetensors::read(const Path& path) {
  note_input(path);
  Safetensors file;
  const Bytes all = map_file(path, file.storage);
  const auto header_bytes = number_at<std::uint64_t>(all, 0);
  const Bytes rest = all.subspan(sizeof header_bytes);
  if (header_bytes > max_header_bytes) {
    throw BadInput("{} is not a safetensors file, or its header is over the limit of {} MiB",
                   path.string(), max_header_bytes >> 20);
  }
  if (header_bytes > rest.size()) {
    throw BadInput("{} is truncated: it has {} of its header's {} bytes", path.string(),
                   rest.size(), header_bytes);
  }
  const auto header =
      Field::parse({reinterpret_cast<const char*>(rest.data()), header_bytes}, path.string());
  for (const auto& name : header.keys()) {
    const auto entry = header.at(name);
    if (name != "__metadata__") {
      file.tensors.emplace(name, read_tensor(entry, rest.subspan(header_bytes)));
    } else if (!entry.is_null()) {
      for (const auto& key : entry.keys()) file.metadata[key] = entry.at(key).text();
    }
  }
  return file;
}

void Safetensors::write(const Path& path) const {
  // The widest elements first, so that each tensor is aligned.
  std::vector<std::pair<std::string, StoredTensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& entry) { return element_bytes(entry.second.dtype); });
  Json header{{"__metadata__", metadata}};
  std::uint64_t end = 0;
  for (const auto& [name, tensor] : ordered) {
    header[name] = {{"dtype", dtype_names[tensor.dtype]},
                    {"shape", tensor.shape},
                    {"data_offsets", {end, end + tensor.bytes.size()}}};
    end += tensor.bytes.size();
  }
  auto text = dump(header);
  text.resize(round_up(std::ssize(text), 8), ' ');
  const std::uint64_t header_bytes = text.size();

  std::string content(reinterpret_cast<const char*>(&header_bytes), sizeof header_bytes);
  content.reserve(content.size() + text.size() + end);
  content += text;
  for (const auto& [name, tensor] : ordered) {
    content.append(reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size());
  }
  write_file(path, content);
}

const StoredTensor* Safetensors::find(const std::string& name) const {
  const auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : &found->second;
}

std::string describe(kvgate_dtype dtype, const Shape& shape) {
  std::vector<std::string> sizes(shape.size());
  std::ranges::transform(shape, sizes.begin(), [](Index size) { return std::to_string(size); });
  return fmt::format("{} [{}]", dtype_name(dtype), join(sizes, ", "));
}

}  // namespace kvgate::harness
