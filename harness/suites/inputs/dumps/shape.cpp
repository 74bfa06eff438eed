#include "harness/suites/inputs/dumps/shape.hpp"

#include <algorithm>
#include <numeric>

#include "harness/cases/lengths.hpp"
#include "harness/cases/operator.hpp"
#include "harness/operators/common/pool_shape.hpp"
#include "harness/suites/inputs/workload.hpp"
#include "harness/tensors/cache_view.hpp"

namespace kvgate::harness {
namespace {

const Operator& operator_of(const Safetensors& file) {
  const auto name = file.metadata.find("operator");
  if (name != file.metadata.end()) return Operators::find(name->second);
  throw BadInput("its metadata has no 'operator'; kvgate.dump.dump() writes the metadata");
}

class ShapeReader {
 public:
  explicit ShapeReader(const Safetensors& file) : file_(file), case_(operator_of(file)) {}

  Case read() {
    for (const auto& [key, value] : file_.metadata) {
      if (key != "operator" && key != "format") case_ = case_.with(key, value);
    }
    if (!is_exported()) read_tensors();
    if (const auto why = case_.why_invalid(); !why.empty()) throw BadInput("{}", why);
    return case_;
  }

 private:
  bool given(const std::string& axis) const { return file_.metadata.contains(axis); }
  bool has(const std::string& tensor) const { return file_.find(tensor) != nullptr; }

  // An exported case names every axis that its operator then had.
  bool is_exported() const {
    return std::ranges::all_of(case_.op().axes(), [&](const Axis& axis) {
      const bool in_every_release = axis.role == AxisRole::harness ||
                                    axis.role == AxisRole::requests ||
                                    axis.role == AxisRole::length;
      return !in_every_release || given(axis.name);
    });
  }

  void require(const std::string& axis) const {
    if (!given(axis))
      throw BadInput("its metadata has no '{}', which the tensors cannot tell", axis);
  }

  template <class Value>
  void set(const std::string& axis, const Value& value) {
    if (case_.has(axis) && !given(axis)) case_ = case_.with(axis, value);
  }

  const StoredTensor& tensor(const std::string& name, std::size_t least_rank,
                             std::size_t most_rank = 0) const {
    const auto* found = file_.find(name);
    if (found == nullptr) throw BadInput("the tensor '{}' is missing", name);
    const auto rank = found->shape.size();
    if (rank < least_rank || rank > std::max(least_rank, most_rank) || found->bytes.empty()) {
      throw BadInput("{}: expected {} axes, none of them empty; got {}", name, least_rank,
                     describe(found->dtype, found->shape));
    }
    return *found;
  }

  std::vector<Index> integers(const std::string& name, std::size_t rank = 1) const {
    const auto& found = tensor(name, rank);
    if (found.dtype == KVGATE_I32) return found.integers();
    throw BadInput("{}: expected int32, got {}", name, describe(found.dtype, found.shape));
  }

  // The sizes between one entry of an index of starts and the next.
  std::vector<Index> steps_of(const std::string& name) const {
    auto starts = integers(name);
    if (starts.size() < 2 || !std::ranges::is_sorted(starts)) {
      throw BadInput("{}: expected two or more entries that never fall", name);
    }
    std::adjacent_difference(starts.begin(), starts.end(), starts.begin());
    return {starts.begin() + 1, starts.end()};
  }

  void read_tensors() {
    if (case_.has("scale")) require("scale");
    if (case_.has("lookup")) return read_scores();
    // The operators that do not query a paged cache need their axes named.
    if (!case_.has("page") || !case_.has("heads") ||
        case_.op().description().tensor("q") == nullptr)
      return;
    read_queries();
    read_cache();
    if (case_.has("k")) return read_slots();
    has("page_indptr") ? read_csr_table() : read_dense_table();
  }

  // A q of bytes has two values in each.
  Index q_dim() const {
    return tensor("q", 4).shape[3] * (tensor("q", 4).dtype == KVGATE_U8 ? 2 : 1);
  }

  void read_queries() {
    const auto& q = tensor("q", 4);
    set("batch", q.shape[0]);
    set("tokens", q.shape[1]);
    set("heads", q.shape[2]);
    set("dim", q_dim());
    // Each token has a row of the table, and so counts as a request.
    if (has("request_ids")) set("tokens", "1:1");
    if (has("q_indptr")) {
      // Only their sum and their greatest shape the call; the first may not be 0.
      auto tokens = steps_of("q_indptr");
      std::iter_swap(tokens.begin(), std::ranges::max_element(tokens));
      set("batch", std::ssize(tokens));
      const auto list = len_of(tokens);
      set("tokens", parse_integer(list) ? list + ":" + list : list);
    }
    if (has("selected_pages")) set("selected", tensor("selected_pages", 3).shape[2]);
    if (has("sinks")) set("sinks", "on");
    if (has("alibi_slopes")) set("alibi", "on");
    if (has("tree_mask")) set("mask", "tree");
    if (has("k_scale") && tensor("k_scale", 1).shape[0] > 1) set("scales", "head");
  }

  bool holds(const StoredTensor& cache, const CacheFormat& format, CacheKind kind) const {
    if (!format.packed()) return cache.dtype == dtype_of(format.values());
    if (cache.dtype != KVGATE_U8) return false;
    // The indexer's values are of the type of its queries.
    if (kind == CacheKind::indexer) return tensor("q", 4).dtype == kv_dtype(format.name);
    if (cache.shape.size() == 2) return format.bytes_in(Plane::Place::page_end, q_dim()) > 0;
    return cache.shape.back() == format.bytes_in(Plane::Place::row, q_dim());
  }

  // `axis` is the one that names the format where the tensor cannot tell it.
  const CacheFormat& format_of(const std::string& name, CacheKind kind,
                               const std::string& axis) const {
    const auto& cache = kind == CacheKind::heads ? tensor(name, 4) : tensor(name, 2, 3);
    if (given(axis) && case_.text(axis) != "same")
      return *find_cache_format(kind, case_.text(axis));
    auto names = cache_format_names(kind);
    std::erase_if(names, [&](const auto& each) {
      return !holds(cache, *find_cache_format(kind, each), kind);
    });
    if (names.size() == 1) return *find_cache_format(kind, names.front());
    if (!names.empty())
      throw BadInput("{} may be {}; its metadata must give '{}'", name, join(names, " or "), axis);
    throw BadInput("{}: no format of this operator is {} with a q of {}", name,
                   describe(cache.dtype, cache.shape), dtype_name(tensor("q", 4).dtype));
  }

  Index page_size_of(const std::string& name, const CacheFormat& format) const {
    const Shape& shape = tensor(name, 2, 4).shape;
    if (shape.size() > 2) return shape[1];
    return ceil_div(shape[1], format.bytes_in(Plane::Place::row, q_dim()) +
                                  format.bytes_in(Plane::Place::page_end, q_dim()));
  }

  void read_cache() {
    const CacheKind kind = case_.has("kv_heads") ? CacheKind::heads
                           : case_.has("scale")  ? CacheKind::latent
                                                 : CacheKind::indexer;
    const std::string name = kind == CacheKind::heads ? "k_cache" : "kv_cache";
    const CacheFormat& format = format_of(name, kind, "kv");
    set("kv", format.name);
    set("page", page_size_of(name, format));
    const auto q = tensor("q", 4).dtype;
    if (element_bytes(q) == 1) set("q", "fp8");
    if (q == KVGATE_F16 && format.name != "fp16") set("q", "fp16");
    if (kind == CacheKind::heads) read_heads(format);
    if (kind == CacheKind::latent && !format.packed()) read_latent_sizes();
    if (!has("extra_kv_cache") || !case_.has("extra_kv")) return;
    const CacheFormat& extra = format_of("extra_kv_cache", kind, "extra_kv");
    if (&extra != &format) set("extra_kv", extra.name);
    set("extra_page", page_size_of("extra_kv_cache", extra));
    set("extra_k", tensor("extra_indices", 3).shape[2]);
  }

  void read_heads(const CacheFormat& format) {
    set("kv_heads", tensor("k_cache", 4).shape[2]);
    const auto& v = tensor("v_cache", 4);
    for (Index dim = 8; dim < q_dim(); dim += 8) {
      const bool fits =
          dim % format.dim_multiple() == 0 &&
          format.bytes_in(Plane::Place::row, dim) == v.shape[3] * element_bytes(v.dtype);
      if (fits) set("v_dim", dim);
    }
  }

  void read_latent_sizes() {
    if (q_dim() == latent_dim + rope_dim && !given("latent")) return;
    require("latent");
    set("rope", q_dim() - case_.integer("latent"));
  }

  void read_dense_table() {
    const auto& table = tensor("page_table", 2, 3);
    if (table.shape.size() == 3) set("table", "interleaved");
    const Index room = table.shape.back() * case_.integer("page");
    const auto all = integers("lengths", case_.has("scale") ? 1 : 2);
    const Index tokens = std::ssize(all) / tensor("lengths", 1, 2).shape[0];
    std::vector<Index> lengths;
    for (Index i = tokens - 1; i < std::ssize(all); i += tokens) {
      if (all[i] < 0 || all[i] > room) {
        throw BadInput("lengths: request {} has {} tokens, and its {} table entries hold 0 to {}",
                       i / tokens, all[i], table.shape.back(), room);
      }
      lengths.push_back(all[i]);
    }
    set("len", len_of(lengths));
    set("capacity", room);
  }

  void read_csr_table() {
    set("table", "csr");
    const Index page = case_.integer("page");
    const auto last = integers("last_page_len");
    auto lengths = steps_of("page_indptr");
    for (std::size_t i = 0; i < lengths.size(); ++i) {
      // The operator names an entry that is out of range.
      const Index tail = i < last.size() ? std::clamp<Index>(last[i], 1, page) : page;
      lengths[i] = std::max<Index>((lengths[i] - 1) * page + tail, 0);
    }
    set("len", len_of(lengths));
  }

  void read_slots() {
    const auto slots = integers("indices", 3);
    const Shape& shape = tensor("indices", 3).shape;
    std::vector<Index> lengths(shape[0]);
    for (Index i = 0; i < std::ssize(slots); ++i) {
      if (i / shape[2] % shape[1] == 0 && slots[i] >= 0) ++lengths[i / shape[2] / shape[1]];
    }
    if (has("index_counts")) set("counts", "on");
    set("k", shape[2]);
    set("len", len_of(lengths));
  }

  void read_scores() {
    const Shape& shape = tensor("logits", 2).shape;
    auto lengths = integers("lengths");
    for (Index& length : lengths) length = std::clamp<Index>(length, 0, shape[1]);
    const Index batch = has("page_table") ? tensor("page_table", 2).shape[0] : shape[0];
    if (has("page_table")) set("lookup", "on");
    if (has("page_table")) require("page");
    require("k");
    set("batch", batch);
    set("tokens", ceil_div(shape[0], batch));
    set("len", len_of(lengths));
    set("capacity", shape[1]);
  }

  const Safetensors& file_;
  Case case_;
};

}  // namespace

Case shape_of(const Safetensors& file) { return ShapeReader(file).read(); }

}  // namespace kvgate::harness
