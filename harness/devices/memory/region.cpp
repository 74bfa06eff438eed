#include "harness/devices/memory/region.hpp"

#include <algorithm>
#include <bit>

#include "harness/core/hash.hpp"

namespace kvgate::harness {
namespace {

// Unmapped on each side. A sparse region gets more, so that an offset that wraps lands there.
constexpr Index dense_moat = Index{1} << 28;
constexpr Index sparse_moat = Index{1} << 34;

constexpr Index max_pooled_bytes = Index{1} << 24;
constexpr Index max_idle_granules = 1 << 14;
constexpr Index max_idle_bytes = Index{1} << 29;

bool is_dense(const Region::Shape& shape) {
  return shape.mapped == std::vector<ByteRange>{{0, shape.bytes}};
}

}  // namespace

Region::Region(Device& device, Shape shape) : device_(device), shape_(std::move(shape)) {
  const Index moat = is_dense(shape_) ? dense_moat : sparse_moat;
  const Index reserved = shape_.bytes + 2 * moat;
  reservation_.reset(device.reserve(reserved),
                     [&device, reserved](std::byte* begin) { device.release(begin, reserved); });
  begin_ = reservation_.get() + moat;
  for (const auto& [begin, end] : shape_.mapped) {
    const Span span{begin_ + begin, end - begin, shape_.device};
    device.map(span);
    mappings_.emplace_back(new Span(span), [&device](const Span* mapped) {
      device.unmap(*mapped);
      delete mapped;
    });
  }
  if (shape_.read_only && is_dense(shape_) && shape_.bytes <= max_pooled_bytes) {
    alias_ = device.writable_alias(*mappings_.front());
  }
}

void Region::protect(Access access) {
  if (access == access_) return;
  for (const auto& span : mappings_) device_.protect(*span, access);
  access_ = access;
}

std::byte* Region::open_for_writing() {
  if (alias_) return alias_.get();
  protect(Access::write);
  return begin_;
}

void Region::unmap() {
  alias_.reset();
  mappings_.clear();
}

Index RegionPool::size_for(Index bytes) const {
  if (bytes <= max_pooled_bytes) bytes = static_cast<Index>(std::bit_ceil<std::uint64_t>(bytes));
  return round_up(bytes, device_.granule());
}

std::shared_ptr<Region> RegionPool::take(Region::Shape shape) {
  if (shape.bytes > max_pooled_bytes || !is_dense(shape)) {
    return std::make_shared<Region>(device_, std::move(shape));
  }
  auto& idle = idle_[{shape.bytes, shape.device, shape.read_only}];
  std::unique_ptr<Region> region;
  if (idle.empty()) {
    region = std::make_unique<Region>(device_, std::move(shape));
  } else {
    // Any one, so that a pointer which a kernel kept from its last call is seldom right by luck.
    std::swap(idle[mix(++taken_) % idle.size()], idle.back());
    region = std::move(idle.back());
    idle.pop_back();
    idle_bytes_ -= region->shape().bytes;
  }
  return {region.release(), [this, &idle](Region* used) {
            std::unique_ptr<Region> held(used);
            const Index limit = std::min(max_idle_bytes, max_idle_granules * device_.granule());
            if (!held->mapped() || idle_bytes_ + held->shape().bytes > limit) return;
            idle_bytes_ += held->shape().bytes;
            idle.push_back(std::move(held));
          }};
}

}  // namespace kvgate::harness
