#include "harness/suites/inputs/flashinfer_bench.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "harness/cases/lengths.hpp"
#include "harness/cases/operator.hpp"
#include "harness/core/hash.hpp"
#include "harness/core/lines.hpp"
#include "harness/suites/inputs/safetensors.hpp"

namespace kvgate::harness {
namespace {

constexpr Index max_workloads = 100'000;
constexpr Index max_batch = 65536;

std::string format_of(const Field& input) {
  static const std::map<std::string, std::string> formats{
      {"bfloat16", "bf16"}, {"float16", "fp16"}, {"float8_e4m3fn", "fp8"}, {"float8_e5m2", "e5m2"}};
  const auto dtype = input.at("dtype");
  if (!formats.contains(dtype.text())) dtype.fail("kvgate has no cache of type " + dtype.json());
  return formats.at(dtype.text());
}

// The data set keeps definitions/TYPE/NAME.json and blob/ some folders above its workloads.
std::optional<Path> find_above(const Path& file, const std::vector<Path>& names) {
  std::error_code ignored;
  Path folder = std::filesystem::absolute(file, ignored).parent_path();
  for (int up = 0; up < 4; ++up, folder = folder.parent_path()) {
    for (const auto& name : names) {
      if (is_regular_file(folder / name, ignored)) return folder / name;
    }
  }
  return std::nullopt;
}

class WorkloadReader {
 public:
  explicit WorkloadReader(Path path) : path_(std::move(path)) {}

  Suite read() {
    Lines lines(path_);
    std::uint64_t hash = 0;
    Index rows = 0;
    while (const auto line = lines.next()) {
      if (++rows > max_workloads) lines.fail(fmt::format("the limit is {} rows", max_workloads));
      const auto row = Field::parse(*line, lines.place());
      if (!row.find("definition")) row.fail("'definition' is missing; a trace goes after --trace");
      hash = mix(hash, hash_text(row.json()));
      add(row.at("definition"), row.at("workload"));
    }
    if (rows == 0) throw BadInput("{} has no workloads", path_.string());
    Suite suite{path_.stem(), "flashinfer-bench workloads", 1, fmt::format("{:016x}", hash),
                std::move(entries_)};
    if (evened_ > 0) {
      suite.notes.push_back(fmt::format(
          "{} of {} workloads lack the safetensors file with their lengths; their requests share "
          "the workload's pages evenly",
          evened_, rows));
    }
    return suite;
  }

 private:
  const std::vector<Layer>& layers_of(const Field& name) {
    auto& layers = layers_[name.text()];
    if (!layers.empty()) return layers;
    const Path file = name.text() + ".json";
    const auto found =
        find_above(path_, {file, "definitions" / file, "definitions/gqa_paged" / file,
                           "definitions/mla_paged" / file, "definitions/dsa_paged" / file});
    if (!found) name.fail(fmt::format("no {} beside it or under definitions/", file.string()));
    return layers = definition_layers(Field::read(*found));
  }

  // Nothing if the workload has no such input, or its file is not there.
  std::optional<std::vector<Index>> stored(const Field& workload, const std::string& name) const {
    const auto input = workload.at("inputs").find(name);
    if (!input || input->at("type").text() != "safetensors") return std::nullopt;
    const auto path = find_above(path_, {input->at("path").text()});
    if (!path) return std::nullopt;
    const auto key = input->at("tensor_key").text();
    return input->blame([&] {
      const auto file = Safetensors::read(*path);
      if (file.find(key) == nullptr) throw BadInput("{} has no tensor '{}'", path->string(), key);
      return file.find(key)->integers();
    });
  }

  std::vector<Index> paged_lengths(const Field& workload, Index batch, Index page) {
    const auto last = stored(workload, "kv_last_page_len").value_or(std::vector(batch, page));
    auto starts = stored(workload, "kv_indptr").value_or(std::vector<Index>());
    if (starts.empty()) {
      ++evened_;
      const auto axes = workload.at("axes");
      const auto width = axes.find("max_num_pages");
      const Index pages = width ? batch * width->integer(0, max_length)
                                : axes.at("num_kv_indices").integer(0, batch * max_length);
      for (Index i = 0; i <= batch; ++i) starts.push_back(pages * i / batch);
    }
    const auto fits = [](Index value) { return value >= 0 && value <= max_batch * max_length; };
    if (std::ssize(starts) != batch + 1 || std::ssize(last) != batch ||
        !std::ranges::all_of(starts, fits) || !std::ranges::is_sorted(starts)) {
      workload.fail(fmt::format("kv_indptr or kv_last_page_len does not fit {} requests", batch));
    }
    std::vector<Index> lengths;
    for (Index i = 0; i < batch; ++i) {
      const Index pages = starts[i + 1] - starts[i];
      if (pages > 0 && (last[i] < 1 || last[i] > page)) {
        workload.fail(fmt::format("kv_last_page_len[{}] is {}, not 1 to {}", i, last[i], page));
      }
      lengths.push_back(pages == 0 ? 0 : (pages - 1) * page + last[i]);
    }
    return lengths;
  }

  // A sparse request is as long as its list of keys.
  std::vector<Index> sparse_lengths(const Field& workload, Index k) {
    const Index batch = workload.at("axes").at("num_tokens").integer(1, max_batch);
    const auto indices = stored(workload, "sparse_indices");
    std::vector<Index> lengths(batch, k);
    if (!indices) return ++evened_, lengths;
    if (std::ssize(*indices) != batch * k) workload.fail("sparse_indices is not num_tokens x topk");
    for (Index i = 0; i < batch * k; ++i) lengths[i / k] -= (*indices)[i] < 0 ? 1 : 0;
    return lengths;
  }

  std::vector<Index> lengths_of(const Field& workload, const Case& c) {
    if (c.op().name() == "sparse_mla_decode") return sparse_lengths(workload, c.integer("k"));
    const Index batch = workload.at("axes").at("batch_size").integer(1, max_batch);
    const auto given = stored(workload, "seq_lens");
    if (given && std::ssize(*given) != batch) workload.fail("seq_lens is not batch_size long");
    return given ? *given : paged_lengths(workload, batch, c.integer("page"));
  }

  void add(const Field& definition, const Field& workload) {
    std::vector<Index> lengths;
    for (const auto& layer : layers_of(definition)) {
      Case c(Operators::find(layer.op));
      for (const auto& [axis, value] : layer.axes) c = c.with(axis, value);
      if (lengths.empty()) lengths = lengths_of(workload, c);
      const auto scale = workload.at("inputs").find("sm_scale");
      const double usual = c.has("dim") ? 1 / std::sqrt(c.real("dim")) : usual_mla_scale;
      const auto text = scale ? scale_text(scale->at("value").real(0), usual) : "auto";
      workload.blame([&] {
        if (c.has("scale")) c = c.with("scale", text);
        c = Case::parse(c.with("batch", std::ssize(lengths)).with("len", len_of(lengths)).id());
      });
      const auto uuid = workload.find("uuid");
      if (ids_.insert(c.id()).second) {
        entries_.push_back({c, uuid ? uuid->text().substr(0, 8) : "workload", {"guard", "values"}});
      }
    }
  }

  Path path_;
  std::map<std::string, std::vector<Layer>> layers_;
  std::vector<SuiteEntry> entries_;
  std::set<std::string> ids_;
  Index evened_ = 0;
};

}  // namespace

bool is_definition(const Field& document) { return document.find("op_type").has_value(); }

std::vector<Layer> definition_layers(const Field& definition) {
  const auto inputs = definition.at("inputs");
  const auto constant = [axes = definition.at("axes")](const char* name) {
    return std::to_string(axes.at(name).at("value").integer(1));
  };
  const auto layer = [&](const char* op, const Pairs& axes) {
    return definition.blame([&] { return make_layer(op, axes); });
  };
  const auto type = definition.at("op_type");
  const std::vector<std::string> types{"gqa_paged", "mla_paged", "dsa_paged"};
  if (std::ranges::count(types, type.text()) == 0) type.fail(unknown("type", type.text(), types));
  if (inputs.find("qo_indptr")) inputs.fail("this is a prefill definition; only decode is read");

  const Pairs::value_type page{"page", constant("page_size")};
  if (inputs.find("k_index_cache_fp8")) {
    return {
        layer("paged_mqa_logits",
              {{"heads", constant("num_index_heads")}, {"dim", constant("index_head_dim")}, page}),
        layer("topk", {{"k", constant("topk")}, {"lookup", "on"}, page})};
  }
  const Pairs::value_type heads{"heads", constant("num_qo_heads")};
  if (type.text() == "gqa_paged") {
    return {layer("paged_attention", {heads,
                                      {"kv_heads", constant("num_kv_heads")},
                                      {"dim", constant("head_dim")},
                                      page,
                                      {"kv", format_of(inputs.at("k_cache"))},
                                      {"table", "csr"}})};
  }
  if (constant("head_dim_ckv") != "512" || constant("head_dim_kpe") != "64") {
    definition.at("axes").fail("MLA needs head_dim_ckv 512 and head_dim_kpe 64");
  }
  const Pairs::value_type kv{"kv", format_of(inputs.at("ckv_cache"))};
  if (type.text() == "mla_paged") return {layer("mla_decode", {heads, page, kv, {"table", "csr"}})};
  return {layer("sparse_mla_decode", {heads, {"k", constant("topk")}, page, kv})};
}

Suite read_workloads(const Path& path) { return WorkloadReader(path).read(); }

}  // namespace kvgate::harness
