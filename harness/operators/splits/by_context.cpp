// Context parallelism: each device has some of every request's pages.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "harness/core/error.hpp"
#include "harness/operators/splits/paged_splits.hpp"
#include "harness/tensors/cache_view.hpp"
#include "harness/tensors/poison.hpp"
#include "harness/tensors/slices.hpp"

namespace kvgate::harness {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

// Which pages of each request one device has, and what its query tokens see of them.
class Share {
 public:
  Share(const Problem& whole, const Placement& placement, int device)
      : tokens_(whole.tensor("q").shape[1]), page_size_(page_size_of(whole)) {
    const auto& lengths = whole.tensor("lengths");
    const bool per_token = lengths.shape.size() == 2;
    for (Index request = 0; request < lengths.shape[0]; ++request) {
      const auto* const length = whole.data<std::int32_t>(lengths, {request});
      for (Index token = 0; token < tokens_; ++token) {
        seen_.push_back(per_token ? length[token] : *length - tokens_ + token + 1);
      }
      const Index pages = ceil_div(std::max<Index>(seen_.back(), 0), page_size_);
      auto& own = pages_.emplace_back();
      for (Index page = 0; page < pages; ++page) {
        const Index owner = placement.kind == Placement::Kind::interleaved
                                ? page % placement.devices
                                : page / ceil_div(pages, placement.devices);
        if (owner == device) own.push_back(page);
      }
    }
  }

  // A row is one token of one request.
  Index rows() const { return std::ssize(seen_); }
  // How many of the device's keys lie at global positions that the row may see.
  Index length(Index row) const {
    Index keys = 0;
    for (const Index page : pages_[row / tokens_]) {
      keys += std::clamp<Index>(seen_[row] - page * page_size_, 0, page_size_);
    }
    return keys;
  }
  Index position(Index row, Index key) const {
    return pages_[row / tokens_][key / page_size_] * page_size_ + key % page_size_;
  }

  // The table has `rows_each` rows for each request.
  void write_table_and_lengths(const Problem& whole, Problem& shard, Index rows_each,
                               const Shape& lengths_shape) const {
    Index width = 1;
    for (const auto& own : pages_) width = std::max(width, std::ssize(own));
    const auto& table = lay_out_anew(shard, "page_table", {std::ssize(pages_) * rows_each, width});
    for (Index row = 0; row < table.shape[0]; ++row) {
      const auto* const ids =
          whole.data<std::int32_t>(whole.tensor("page_table"), {row / rows_each});
      auto* const entries = shard.data<std::int32_t>(table, {row});
      std::fill_n(entries, width, wild_index);
      std::ranges::transform(pages_[row / rows_each], entries,
                             [&](Index page) { return ids[page]; });
    }
    auto* const lengths = shard.data<std::int32_t>(lay_out_anew(shard, "lengths", lengths_shape));
    for (Index row = 0; row < rows(); ++row) lengths[row] = static_cast<std::int32_t>(length(row));
  }

 private:
  static Index page_size_of(const Problem& whole) {
    return cache_view(whole, whole.find("k_cache") != nullptr ? "k_cache" : "kv_cache").page_size;
  }

  Index tokens_;
  Index page_size_;
  std::vector<Index> seen_;
  std::vector<std::vector<Index>> pages_;
};

// A device cannot tell a causal bound from its own lengths, so each token becomes a request.
void make_tokens_requests(Problem& shard, const Declaration& declaration) {
  shard.features.erase("multi_token");
  for (auto& tensor : shard.tensors) {
    if (tensor.name != "q" && tensor.name != "out" && tensor.name != "lse") continue;
    tensor.shape[0] *= std::exchange(tensor.shape[1], 1);
    tensor.strides = contiguous_strides(tensor.shape);
    if (tensor.name == "lse" && declaration.text("lse_layout") == "head_token")
      tensor.strides[1] = 1;
  }
}

// As an engine does it: a part counts as its LSE says, whatever its length was.
void merge_row(const Problem& whole, const std::vector<Problem>& shards,
               const Declaration& declaration, Index row, Index head) {
  const double base = declaration.text("lse_base") == "2" ? std::log(2.0) : 1;
  const double empty = declaration.text("lse_empty") == "+inf" ? infinity : -infinity;
  std::vector<double> logs;
  for (const auto& shard : shards) {
    const double lse = *shard.data<float>(shard.tensor("lse"), {row, 0, head});
    logs.push_back(lse == empty ? -infinity : lse * base);
  }
  const bool any = std::ranges::count(logs, -infinity) < std::ssize(logs);
  const double most = any ? std::ranges::max(logs) : 0;

  const auto& out = whole.tensor("out");
  std::vector<double> sum(out.shape[3]);
  double total = 0;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const double weight = std::exp(logs[i] - most);
    const auto part = read_row(shards[i], shards[i].tensor("out"), {row, 0, head}, weight);
    std::ranges::transform(sum, part, sum.begin(), std::plus());
    total += weight;
  }
  const Index request = row / out.shape[1];
  const Index token = row % out.shape[1];
  for (Index d = 0; d < out.shape[3]; ++d) {
    ref::store(format_of(out.dtype), any ? sum[d] / total : sum[d],
               whole.data(out, {request, token, head, d}));
  }
  *whole.data<float>(whole.tensor("lse"), {request, token, head}) =
      static_cast<float>(any ? (most + std::log(total)) / base : empty);
}

void gather_logits(const Problem& whole, const std::vector<Problem>& shards,
                   const std::vector<Share>& shares, const Declaration& declaration) {
  const auto& logits = whole.tensor("logits");
  const bool tail_is_written = declaration.text("logits_tail") == "-inf";
  for (Index row = 0; row < logits.shape[0]; ++row) {
    for (Index key = 0; tail_is_written && key < logits.shape[1]; ++key) {
      ref::store(format_of(logits.dtype), -infinity, whole.data(logits, {row, key}));
    }
    for (std::size_t i = 0; i < shards.size(); ++i) {
      for (Index key = shares[i].length(row); key-- > 0;) {
        std::memcpy(whole.data(logits, {row, shares[i].position(row, key)}),
                    shards[i].data(logits, {row, key}), element_bytes(logits.dtype));
      }
    }
  }
}

}  // namespace

Split split_by_context(const Problem& whole, const Placement& placement,
                       const Declaration& declaration) {
  const bool is_attention = whole.find("logits") == nullptr;
  if (is_attention && whole.find("lse") == nullptr)
    throw NotSupported("the kernel does not list 'lse'");
  Split split;
  std::vector<Share> shares;
  for (int device = 0; device < placement.devices; ++device) {
    const auto& share = shares.emplace_back(whole, placement, device);
    auto& shard = split.shards.emplace_back(DevicePart{device, whole}).problem;
    if (is_attention) {
      share.write_table_and_lengths(whole, shard, whole.tensor("q").shape[1], {share.rows()});
      make_tokens_requests(shard, declaration);
    } else {
      share.write_table_and_lengths(whole, shard, 1, whole.tensor("lengths").shape);
    }
  }
  split.join = [=](const Problem& joined, const std::vector<Problem>& shards) {
    if (!is_attention) return gather_logits(joined, shards, shares, declaration);
    for (Index row = 0; row < shares.front().rows(); ++row) {
      for (Index head = 0; head < joined.tensor("out").shape[2]; ++head) {
        merge_row(joined, shards, declaration, row, head);
      }
    }
  };
  return split;
}

}  // namespace kvgate::harness
