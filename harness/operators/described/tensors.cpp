#include "harness/operators/described/tensors.hpp"

#include <set>
#include "harness/cases/lengths.hpp"
#include "harness/operators/common/paging.hpp"
#include "harness/operators/described/contents.hpp"
#include "harness/tensors/random.hpp"

namespace kvgate::harness {
namespace {

constexpr Index spare_rows = 3;
constexpr Index most_rows = Index{1} << 24;

bool is_set(const Case& c, const char* axis, const char* value) {
  return c.has(axis) && c.text(axis) == value;
}

kvgate_dtype dtype_in(const Case& c, const TensorDefinition& tensor) {
  return find_dtype(c.has(tensor.dtype) ? c.text(tensor.dtype) : tensor.dtype).value_or(KVGATE_F32);
}

Index value_in(const Case& c, const Dim& dim, Index length) {
  return dim.value([&](const std::string& axis) {
    return axis == c.axis(AxisRole::length) ? length : c.integer(axis);
  });
}

bool has_own_capacity(const Case& c) {
  return !c.axis(AxisRole::length).empty() && c.has("capacity") && !c.is_default("capacity");
}

Shape declared_shape(const Case& c, const TensorDefinition& tensor) {
  const Index length =
      has_own_capacity(c) ? c.integer("capacity") : std::max<Index>(longest_of(c), 1);
  Shape shape;
  for (const Dim& dim : tensor.dims) shape.push_back(value_in(c, dim, length));
  return shape;
}

double elements_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<double>());
}

// A pool has as many rows as it declares, or more if distinct entries need them.
double rows_needed(const Definition& definition, const Case& c, const TensorDefinition& index) {
  double entries = 0;
  double declared = 2;
  for (const auto& tensor : definition.tensors) {
    if (tensor.into == index.into && index.distinct)
      entries += elements_of(declared_shape(c, tensor));
    if (std::ranges::count(index.into, tensor.name) > 0) {
      declared = std::max(declared, static_cast<double>(declared_shape(c, tensor)[0]));
    }
  }
  return std::max(declared, index.distinct ? entries + spare_rows : 0);
}

// Each tensor has gaps of another size, so that one tensor's strides do not serve for another.
Shape strides_in(const Definition& definition, const Case& c, const TensorDefinition& tensor,
                 const Shape& shape) {
  Shape strides = contiguous_strides(shape);
  const bool may_be_a_view = tensor.role == TensorRole::input || tensor.is_written();
  if (definition.wrapped != nullptr || !may_be_a_view || !is_set(c, "views", "gapped"))
    return strides;
  const Index step = 16 / element_bytes(dtype_in(c, tensor));
  const Index gap = step * (1 + (&tensor - definition.tensors.data()));
  for (auto dim = shape.size() - 1; dim-- > 0;)
    strides[dim] = round_up(strides[dim + 1] * shape[dim + 1], step) + gap;
  return strides;
}

// The rows that exist, as ranges. In a huge pool they lie on both sides of each offset at which 32
// bits run out.
std::vector<ByteRange> live_rows(const Definition& definition, const Case& c,
                                 const TensorDefinition& index) {
  const auto rows = static_cast<Index>(rows_needed(definition, c, index));
  if (!is_set(c, "order", "huge")) return {{0, rows}};
  std::set<Index> boundaries{0};
  for (const auto& pool : definition.tensors) {
    if (std::ranges::count(index.into, pool.name) == 0) continue;
    const Index element = element_bytes(dtype_in(c, pool));
    const Index stride =
        std::max<Index>(strides_in(definition, c, pool, declared_shape(c, pool))[0], 1) * element;
    for (const Index factor : {Index{1}, Index{2}, element, 2 * element})
      boundaries.insert((factor << 31) / stride);
  }
  const Index each_side = ceil_div(rows, 2 * std::ssize(boundaries));
  std::vector<ByteRange> ranges{{0, 0}};
  for (const Index boundary : boundaries) {
    const Index begin = boundary + 1 - each_side;
    if (begin > ranges.back().end) ranges.push_back({begin, begin});
    ranges.back().end += 2 * each_side;
  }
  return ranges;
}

Role buffer_role(TensorRole role) {
  if (role == TensorRole::input) return Role::data;
  if (role == TensorRole::parameter) return Role::parameter;
  return role == TensorRole::state || role == TensorRole::output ? Role::output : Role::metadata;
}

// How many of its elements the requests' own lengths reach.
double live_elements(const Definition& definition, const Case& c, const TensorDefinition& tensor) {
  if (!definition.is_per_request(tensor)) return elements_of(declared_shape(c, tensor));
  double sum = 0;
  for (const Index length : request_lengths(c)) {
    double product = 1;
    for (std::size_t dim = 1; dim < tensor.dims.size(); ++dim)
      product *= static_cast<double>(value_in(c, tensor.dims[dim], length));
    sum += product;
  }
  return sum;
}

double bytes_moved(const Definition& definition, const Case& c, const TensorDefinition& tensor) {
  double elements = live_elements(definition, c, tensor);
  if (const auto* index = definition.index_into(tensor.name)) {
    const double entries =
        live_elements(definition, c, *index) * (is_set(c, "holes", "on") ? 0.5 : 1);
    const double rows = rows_needed(definition, c, *index);
    Shape row = declared_shape(c, tensor);
    row[0] = 1;
    // Of entries that are drawn at random, this many differ.
    elements = elements_of(row) *
               (index->distinct ? entries : rows * (1 - std::pow(1 - 1 / rows, entries)));
  }
  return elements * static_cast<double>(element_bytes(dtype_in(c, tensor))) *
         (tensor.role == TensorRole::state ? 2 : 1);
}

Scalar scalar_of(const Axis& axis, const std::string& value) {
  if (!axis.integers && axis.words.empty()) return parse_real(value).value_or(0);
  if (const auto whole = parse_integer(value)) return *whole;
  return value;
}

class Filler {
 public:
  Filler(const Problem& problem, const Definition& definition, const Case& c)
      : problem_(problem), definition_(definition), case_(c), unused_(unused_of(c)) {}

  void fill() {
    const auto lengths = request_lengths(case_);
    for (const auto& spec : definition_.tensors) {
      const Tensor& tensor = problem_.tensor(spec.name);
      poison(spec, tensor);
      for (Index i = 0; spec.role == TensorRole::metadata && i < std::ssize(lengths); ++i) {
        store_element(tensor.dtype, static_cast<double>(lengths[i]), problem_.data(tensor, {i}));
      }
    }
    for (const auto& spec : definition_.tensors) {
      if (spec.role == TensorRole::index) fill_index(spec);
    }
    const Contents contents(definition_, problem_);
    for (const auto& spec : definition_.tensors) {
      if (spec.role <= TensorRole::parameter || spec.role == TensorRole::state)
        fill_values(contents, spec);
    }
  }

 private:
  void poison(const TensorDefinition& spec, const Tensor& tensor) const {
    if (is_integer(tensor.dtype)) {
      return Poison::for_indices(unused_, 0).fill(problem_, tensor);
    }
    const Format format = format_of(tensor.dtype);
    // Any row of a state may come into use later, with what it holds.
    const bool usable = spec.role == TensorRole::state && unused_ == Unused::plausible;
    (spec.role == TensorRole::output ? Poison::for_output(unused_, format)
                                     : Poison::for_input(unused_, format))
        .fill(problem_, tensor);
    if (!usable || definition_.index_into(spec.name) == nullptr) return;
    const RandomStream stream(case_.integer("seed"), "spare " + spec.name);
    Shape row = tensor.shape;
    row[0] = 1;
    for (const Index number : rows_in_order(*definition_.index_into(spec.name))) {
      for_each_place(row, [&](const Shape& at) {
        const Index offset =
            std::inner_product(at.begin(), at.end(), tensor.strides.begin(), Index{0});
        ref::store(format, draw(spec, stream[number], offset),
                   problem_.data(tensor, {number}) + offset * element_bytes(tensor.dtype));
      });
    }
  }

  // The rows of an index's pools, in the order in which they are dealt out.
  std::vector<Index> rows_in_order(const TensorDefinition& index) const {
    std::vector<Index> rows;
    for (const auto& [begin, end] : live_rows(definition_, case_, index)) {
      for (Index row = begin; row < end; ++row) {
        if (row != index.padding) rows.push_back(row);
      }
    }
    const auto& order = case_.text("order");
    if (order == "reversed") std::ranges::reverse(rows);
    if (order == "shuffled" || order == "huge")
      shuffle(rows, RandomStream(case_.integer("seed"), "order"));
    // However few rows the case uses, one of them is past every boundary.
    if (order == "huge") std::iter_swap(rows.begin(), std::ranges::max_element(rows));
    return rows;
  }

  void fill_index(const TensorDefinition& spec) {
    const auto rows = rows_in_order(spec);
    const auto dtype = problem_.tensor(spec.name).dtype;
    const Index choices =
        static_cast<Index>(rows_needed(definition_, case_, spec)) - (spec.padding == 0 ? 1 : 0);
    const bool holes = spec.padding && is_set(case_, "holes", "on");
    const RandomStream stream(case_.integer("seed"), spec.name);
    Index& dealt = dealt_[spec.into.front()];
    Index entry = 0;
    Contents(definition_, problem_).for_each(spec, [&](const Shape& /*at*/, std::byte* bytes) {
      const Index row = rows[spec.distinct ? dealt++ : stream.below(choices, entry)];
      store_element(dtype, static_cast<double>(holes && entry % 3 == 1 ? *spec.padding : row),
                    bytes);
      ++entry;
    });
  }

  static double draw(const TensorDefinition& spec, const RandomStream& stream, Index counter) {
    const auto [first, second] = spec.spread;
    return spec.uniform ? first + (second - first) * stream.uniform(counter)
                        : first + second * stream.normal(counter);
  }

  // A value depends on its indices alone, as the reference numbers them.
  void fill_values(const Contents& contents, const TensorDefinition& spec) const {
    const auto dtype = problem_.tensor(spec.name).dtype;
    const RandomStream all(case_.integer("seed"), spec.name);
    RandomStream row = all;
    contents.for_each(spec, [&](const Shape& at, std::byte* bytes) {
      if (at.back() == 0) {
        row = all;
        for (std::size_t dim = 0; dim + 1 < at.size(); ++dim) row = row[at[dim]];
      }
      store_element(dtype, draw(spec, row, at.back()), bytes);
    });
  }

  const Problem& problem_;
  const Definition& definition_;
  const Case& case_;
  Unused unused_;
  std::map<std::string, Index> dealt_;  // How many rows have been given out, by pool.
};

}  // namespace

std::string why_shapes_invalid(const Definition& definition, const Case& c) {
  if (has_own_capacity(c) && c.integer("capacity") < longest_of(c)) {
    return fmt::format("capacity={} is less than the longest request, {}", c.text("capacity"),
                       longest_of(c));
  }
  for (const auto& tensor : definition.tensors) {
    for (const Dim& dim : tensor.dims) {
      for (const auto& axis : dim.axes()) {
        if (axis == c.axis(AxisRole::length) || parse_integer(c.text(axis))) continue;
        return fmt::format("{} needs one number for {}, got {}", tensor.name, axis, c.text(axis));
      }
    }
    const double elements = elements_of(declared_shape(c, tensor));
    if (elements == 0) return fmt::format("{} would be empty", tensor.name);
    if (auto why = why_too_large(tensor.name.c_str(), 1024 * elements); !why.empty()) return why;
  }
  for (const auto& index : definition.tensors) {
    if (index.into.empty()) continue;
    if (rows_needed(definition, c, index) > most_rows) {
      return fmt::format("{} needs more than the limit of {} rows", index.name, most_rows);
    }
    if (live_rows(definition, c, index).back().end > std::numeric_limits<std::int32_t>::max()) {
      return fmt::format("the rows of {} are too short for order=huge", index.into.front());
    }
  }
  return "";
}

void lay_out_tensors(Problem& problem, const Definition& definition, const Case& c) {
  for (const auto& spec : definition.tensors) {
    Shape shape = declared_shape(c, spec);
    const auto* index = definition.index_into(spec.name);
    const auto rows =
        index != nullptr ? live_rows(definition, c, *index) : std::vector<ByteRange>{{0, shape[0]}};
    shape[0] = rows.back().end;
    const Tensor& tensor = problem.add(spec.name, buffer_role(spec.role), dtype_in(c, spec), shape,
                                       strides_in(definition, c, spec, shape));
    auto& live = problem.buffers.back().live;
    live.clear();
    for (const auto& [begin, end] : rows)
      live.push_back({tensor.offset_of({begin}), std::min(tensor.offset_of({end}), tensor.span())});
    problem.work.bytes += bytes_moved(definition, c, spec);
  }
  for (const Axis& axis : definition.scalars)
    problem.scalars[axis.name] = scalar_of(axis, c.text(axis.name));
  for (const auto& [name, axis, value, above] : definition.features) {
    if (above ? parse_integer(c.text(axis)) > parse_integer(value) : c.text(axis) == value)
      problem.features.insert(name);
  }
  if (definition.wrapped == nullptr && is_set(c, "views", "gapped"))
    problem.features.insert("strided");
  if (definition.flops) {
    const auto lengths = request_lengths(c);
    const Index mean = std::reduce(lengths.begin(), lengths.end()) / std::ssize(lengths);
    problem.work.flops += static_cast<double>(value_in(c, *definition.flops, mean));
  }
}

void fill_tensors(const Problem& problem, const Definition& definition, const Case& c) {
  Filler(problem, definition, c).fill();
}

}  // namespace kvgate::harness
