#include "harness/devices/hardware/soak.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <bit>
#include <map>

namespace kvgate::harness {
namespace {

// For a device with no soak of its own: its memory and copies are tried, and the host computes.
class HostSoaker : public Soaker {
 public:
  explicit HostSoaker(Device& device)
      : device_(device), staging_(device.allocate_pinned(batch * soak_tile_bytes)) {}

  int units() const override { return 0; }

  void write(std::byte* data, Index tiles, Index round) override {
    for (Index first = 0; first < tiles; first += batch) {
      const Index count = std::min(batch, tiles - first) * soak_tile_words;
      auto* staged = words();
#pragma omp parallel for
      for (Index i = 0; i < count; ++i) staged[i] = soak_word(first * soak_tile_words + i, round);
      copy(data + first * soak_tile_bytes, staged, count * 8);
    }
  }

  std::vector<TileReport> work(const std::byte* data, Index tiles, Index round) override {
    std::vector<TileReport> reports(tiles);
    for (Index first = 0; first < tiles; first += batch) {
      const Index count = std::min(batch, tiles - first);
      copy(words(), data + first * soak_tile_bytes, count * soak_tile_bytes);
#pragma omp parallel for schedule(dynamic)
      for (Index i = 0; i < count; ++i) {
        reports[first + i] = work_on(words() + i * soak_tile_words, first + i, round);
      }
    }
    return reports;
  }

 private:
  static constexpr Index batch = 16;

  static TileReport work_on(const std::uint64_t* words, Index tile, Index round) {
    TileReport report{.unit = static_cast<std::uint32_t>(sched_getcpu())};
    double sum = 0;
    for (Index i = 0; i < soak_tile_words; ++i) {
      const Index index = tile * soak_tile_words + i;
      const auto wrong = words[i] ^ soak_word(index, round);
      if (wrong != 0 && report.wrong_words++ == 0) {
        report.wrong_word = index;
        report.wrong_bits = wrong;
      }
      sum = sum * 0.75 + static_cast<double>(words[i] >> 11);
      report.digest += mix(words[i] ^ std::bit_cast<std::uint64_t>(sum));
    }
    return report;
  }

  std::uint64_t* words() const { return reinterpret_cast<std::uint64_t*>(staging_.get()); }
  void copy(void* to, const void* from, Index bytes) {
    device_.copy(device_.stream(0, 0), to, from, bytes);
    device_.synchronize(device_.stream(0, 0));
  }

  Device& device_;
  std::shared_ptr<std::byte> staging_;
};

}  // namespace

Soak::Soak(Device& device, Index bytes, std::unique_ptr<Soaker> soaker)
    : tiles_(std::max(bytes / soak_tile_bytes, least_tiles)),
      memory_(device, tiles_ * soak_tile_bytes),
      soaker_(soaker ? std::move(soaker) : device.make_soaker()) {
  if (!soaker_) soaker_ = std::make_unique<HostSoaker>(device);
}

void Soak::write() { soaker_->write(memory_.data(), tiles_, round_); }

std::string Soak::verify() {
  const auto reports = soaker_->work(memory_.data(), tiles_, round_);
  auto& first = first_[round_++ % 2];
  if (first.empty()) first = reports;
  std::uint64_t wrong_words = 0;
  for (const auto& report : reports) {
    units_seen_.insert(report.unit);
    wrong_words += report.wrong_words;
  }
  if (wrong_words == 0) return compare(first, reports);
  const auto& bad = *std::ranges::max_element(reports, {}, &TileReport::wrong_words);
  const int bits = std::popcount(bad.wrong_bits);
  const int lowest = std::countr_zero(bad.wrong_bits);
  return fmt::format(
      "corrupt memory in round {}: {} at bit {} of byte {}, read by unit {}; wrong words: {}",
      round_, bits == 1 ? "one flipped bit" : fmt::format("{} flipped bits, the first", bits),
      lowest % 8, bad.wrong_word * 8 + lowest / 8, bad.unit, wrong_words);
}

std::string Soak::compare(const std::vector<TileReport>& first,
                          const std::vector<TileReport>& now) const {
  // Either unit may be the faulty one.
  std::map<std::pair<std::uint32_t, std::uint32_t>, Index> disputes;
  Index tiles = 0;
  for (Index tile = 0; tile < tiles_; ++tile) {
    if (first[tile].digest == now[tile].digest) continue;
    ++disputes[{first[tile].unit, now[tile].unit}];
    ++tiles;
  }
  if (tiles == 0) return "";
  const auto most = std::ranges::max_element(disputes, {}, &decltype(disputes)::value_type::second);
  return fmt::format(
      "corrupt arithmetic in round {}: units {} and {} got different results from the same data; "
      "tiles that differ: {}",
      round_, most->first.first, most->first.second, tiles);
}

std::uint64_t Soak::digest() const {
  std::uint64_t digest = 0;
  for (const auto& reports : first_) {
    for (Index tile = 0; tile < least_tiles; ++tile) digest = mix(digest, reports.at(tile).digest);
  }
  return digest;
}

}  // namespace kvgate::harness
