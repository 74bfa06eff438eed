// Mapped device memory in the middle of reserved addresses, and a pool of it.
#pragma once

#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "harness/devices/device.hpp"
#include "harness/tensors/problem.hpp"

namespace kvgate::harness {

class Region {
 public:
  struct Shape {
    Index bytes;                    // Whole granules, as are the ranges.
    std::vector<ByteRange> mapped;  // In rising order.
    int device;
    bool read_only;  // Whether it is meant to rest so.
  };

  // It starts with no access.
  Region(Device& device, Shape shape);

  const Shape& shape() const { return shape_; }
  std::byte* begin() const { return begin_; }
  void protect(Access access);
  // Where its first byte can be written from now on; its protection changes only if it must.
  std::byte* open_for_writing();

  // Gives the memory back but keeps the addresses, so that a later use of them faults.
  void unmap();
  bool mapped() const { return !mappings_.empty(); }

 private:
  Device& device_;
  Shape shape_;
  std::shared_ptr<std::byte> reservation_;
  std::byte* begin_;
  std::vector<std::shared_ptr<const Span>> mappings_;
  std::shared_ptr<std::byte> alias_;
  Access access_ = Access::none;
};

// Mapping takes a GPU far longer than a small case does, so small regions are used again.
class RegionPool {
 public:
  explicit RegionPool(Device& device) : device_(device) {}

  // The size of the region that would serve for this many bytes.
  Index size_for(Index bytes) const;
  // It comes back when the last reference is dropped.
  std::shared_ptr<Region> take(Region::Shape shape);

 private:
  using Key = std::tuple<Index, int, bool>;

  Device& device_;
  std::map<Key, std::vector<std::unique_ptr<Region>>> idle_;
  Index idle_bytes_ = 0;
  std::size_t taken_ = 0;
};

}  // namespace kvgate::harness
