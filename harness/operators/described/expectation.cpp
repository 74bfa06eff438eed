#include "harness/operators/described/expectation.hpp"

#include <fmt/ranges.h>
#include <cmath>
#include <cstring>
#include <set>
#include "harness/core/error.hpp"
#include "harness/core/hash.hpp"
#include "harness/operators/common/verdicts.hpp"
#include "harness/tensors/gaps.hpp"

namespace kvgate::harness {
namespace {

// By trial: see docs/own-operators.md.
constexpr double estimate_multiple = 32;
// The worst error of fewer elements than this may be small by luck.
constexpr Index least_row = 16;
constexpr Index least_elements_to_warn = 64;

void add_estimates(Array& array, const Array& single) {
  auto& [values, bounds] = array.answer;
  const Index count = std::ssize(values);
  const Index row = array.shape.back() >= least_row ? array.shape.back() : count;
  for (Index first = 0; first < count; first += row) {
    double worst = 0;
    for (Index i = first; i < first + row; ++i) {
      const double error = std::abs(values[i] - single.answer.values[i]);
      if (std::isfinite(error) && std::isfinite(bounds[i])) worst = std::max(worst, error);
    }
    for (Index i = first; i < first + row; ++i) {
      bounds[i] += last_place(array.dtype, values[i]) +
                   (is_integer(array.dtype) ? 0 : estimate_multiple * worst);
    }
  }
}

void add_stated(Array& array, const Definition& definition) {
  auto& [values, bounds] = array.answer;
  for (std::size_t i = 0; i < values.size() && !is_integer(array.dtype); ++i) {
    if (!std::isfinite(values[i])) continue;
    if (definition.description.bound == Bound::exact) {
      values[i] = ref::round_to(format_of(array.dtype), values[i]);
    } else if (const auto& tolerance = definition.tolerance) {
      bounds[i] += tolerance->front() * std::abs(values[i]) + tolerance->back();
    } else {
      bounds[i] += last_place(array.dtype, std::abs(values[i]) + bounds[i]) / 2;
    }
  }
}

// The first changed byte of a pool outside the rows that its index names.
std::optional<Finding> find_foreign_write(const TensorDefinition& index, const Tensor& pool,
                                          const Contents& before, const Problem& after) {
  std::set<Index> rows(before.named_rows(index).begin(), before.named_rows(index).end());
  rows.erase(-1);
  rows.insert(pool.shape[0]);
  const Buffer& given = before.problem().buffer_of(pool);
  Index from = 0;
  for (const Index row : rows) {
    const ByteRange between{pool.offset_of({from}), std::min(pool.offset_of({row}), given.bytes)};
    from = row + 1;
    const auto offset = first_change(given, after.buffer_of(pool), between);
    if (!offset) continue;
    const Index changed = *offset / pool.offset_of({1});
    const auto cause = changed == index.padding
                           ? "the row that stands for padding is written"
                           : fmt::format("a row that {} does not name is written", index.name);
    return Finding{"wrong_value",
                   pool.name + ": " + cause,
                   fmt::format("wrong value: {}: {} at row {}", cause, pool.name, changed),
                   {{"tensor", pool.name}, {"row", changed}}};
  }
  return std::nullopt;
}

class DescribedExpectation final : public Expectation {
 public:
  DescribedExpectation(const Definition& definition, const Reference& reference,
                       const Problem& problem)
      : definition_(definition) {
    const Contents contents(definition, problem);
    std::vector<Array> given;
    for (const auto& spec : definition.tensors) {
      given.push_back({spec.name,
                       problem.tensor(spec.name).dtype,
                       contents.shape(spec),
                       {contents.gather(spec)},
                       spec.is_written()});
      if (spec.role == TensorRole::output)
        std::ranges::fill(given.back().answer.values, std::nan(""));
    }
    arrays_ = reference.call(definition, problem, given, KVGATE_REFERENCE);
    const bool estimated = definition.description.bound == Bound::estimated;
    const auto singles = estimated
                             ? reference.call(definition, problem, given, KVGATE_REFERENCE, true)
                             : std::vector<Array>();
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      Array& array = arrays_[i];
      if (!array.written) {
        array.answer = {};
        continue;
      }
      require_defined(contents, definition.tensors[i], array);
      estimated ? add_estimates(array, singles[i]) : add_stated(array, definition);
    }
  }

  Judgement judge(const Problem& before, const Problem& after) const override {
    const Contents given(definition_, before);

    const Contents left(definition_, after);
    Judgement all;
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      const TensorDefinition& spec = definition_.tensors[i];
      if (!spec.is_written()) continue;
      Judgement own = judge_tensor(definition_, spec, arrays_[i], given, left);
      if (const auto* index = definition_.index_into(spec.name)) {
        if (auto stray = find_foreign_write(*index, before.tensor(spec.name), given, after))
          own.finding = stray;
      }
      all.bound_share = std::max(all.bound_share, own.bound_share);
      if (!all.finding) all.finding = own.finding;
    }
    return all;
  }

  std::vector<std::uint64_t> digests(const Problem& after) const override {
    const Contents contents(definition_, after);
    std::vector<std::uint64_t> hashes(1);
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      const TensorDefinition& spec = definition_.tensors[i];
      if (!spec.is_written()) continue;
      const auto requests = requests_of_rows(contents, spec);
      contents.for_each(spec, [&](const Shape& at, const std::byte* bytes) {
        if (std::isinf(arrays_[i].answer.bounds[flat_index(arrays_[i].shape, at)])) return;
        const std::array value{load_element(arrays_[i].dtype, bytes)};
        hashes.resize(std::max<std::size_t>(hashes.size(), requests[at[0]] + 1));
        hashes[requests[at[0]]] = digest(hashes[requests[at[0]]], value);
      });
    }
    return hashes;
  }

  std::string why_lax() const override {
    for (const Array& array : arrays_) {
      const auto& [values, bounds] = array.answer;
      Index counted = 0;
      double largest = 0;  // Of a value, in bounds.
      for (std::size_t i = 0; i < values.size(); ++i) {
        if (values[i] == 0 || !std::isfinite(values[i] + bounds[i])) continue;
        ++counted;
        largest = std::max(largest, std::abs(values[i]) / bounds[i]);
      }
      if (counted < least_elements_to_warn || 0.02 * largest > 1) continue;
      return fmt::format("the bound of {} accepts {}", array.name,
                         largest <= 1 ? "zeros" : "an answer that is 2% off");
    }
    return "";
  }

 private:
  void require_defined(const Contents& contents, const TensorDefinition& spec,
                       const Array& array) const {
    contents.for_each(spec, [&](const Shape& at, const std::byte* /*bytes*/) {
      const Index i = flat_index(array.shape, at);
      const double bound = array.answer.bounds[i];
      if (bound >= 0 && (std::isinf(bound) || !std::isnan(array.answer.values[i]))) return;
      throw BadInput("the reference of {} leaves {}[{}] {}", definition_.description.name,
                     spec.name, fmt::join(at, ", "),
                     bound >= 0 ? "unset or NaN" : "with a bound that is negative or NaN");
    });
  }

  // For each row of the tensor, the request that it belongs to, or else 0.
  std::vector<Index> requests_of_rows(const Contents& contents,
                                      const TensorDefinition& spec) const {
    std::vector<Index> requests(contents.shape(spec)[0]);
    if (definition_.is_per_request(spec)) std::iota(requests.begin(), requests.end(), 0);
    const auto* index = definition_.index_into(spec.name);
    if (index == nullptr || !definition_.is_per_request(*index)) return requests;
    const Shape shape = contents.shape(*index);
    const auto rows = contents.gather(*index);
    contents.for_each(*index, [&](const Shape& at, const std::byte* /*bytes*/) {
      const auto row = static_cast<Index>(rows[flat_index(shape, at)]);
      if (row != index->padding) requests[row] = at[0];
    });
    return requests;
  }

  const Definition& definition_;
  std::vector<Array> arrays_;  // In the order of the definition's tensors.
};

}  // namespace

std::unique_ptr<Expectation> expect_described(const Definition& definition,
                                              const Reference& reference, const Problem& problem) {
  return std::make_unique<DescribedExpectation>(definition, reference, problem);
}

Judgement judge_tensor(const Definition& definition, const TensorDefinition& spec,
                       const Array& expected, const Contents& before, const Contents& after) {
  const auto& [values, bounds] = expected.answer;
  const Tensor& tensor = after.problem().tensor(spec.name);
  const std::byte* const given = before.problem().data(before.problem().tensor(spec.name));
  Judgement judgement;
  Mismatch worst{spec.name};
  std::set<Index> wrong_rows;
  after.for_each(spec, [&](const Shape& at, const std::byte* bytes) {
    const Index i = flat_index(expected.shape, at);
    if (std::isinf(bounds[i])) return;
    const double got = load_element(tensor.dtype, bytes);
    const double share = bound_share(got, values[i], bounds[i]);
    if (share > 1) wrong_rows.insert(at[0]);
    if (share <= judgement.bound_share) return;
    judgement.bound_share = share;
    const bool untouched = std::memcmp(bytes, given + (bytes - after.problem().data(tensor)),
                                       element_bytes(tensor.dtype)) == 0;
    worst = {spec.name, {}, got, values[i], bounds[i], untouched};
    for (std::size_t dim = 0; dim < at.size(); ++dim)
      worst.place.emplace_back(spec.dims[dim].text(), at[dim]);
    if (const auto* index = definition.index_into(spec.name))
      worst.place.front() = {"row", after.named_rows(*index)[at[0]]};
  });
  if (judgement.bound_share <= 1) return judgement;
  Finding& finding = judgement.finding.emplace(finding_of(worst));
  count_rows(finding, std::ssize(wrong_rows), expected.shape[0]);
  if (finding.kind == "wrong_value" && !is_integer(tensor.dtype)) {
    const Bound bound = definition.description.bound;
    if (bound == Bound::stated) finding.message += "; the operator's author stated that bound";
    if (bound == Bound::estimated) finding.message += "; that bound is only estimated";
  }
  return judgement;
}

}  // namespace kvgate::harness
