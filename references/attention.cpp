#include "references/attention.hpp"

#include <algorithm>
#include <cmath>

#include "references/products.hpp"
#include "references/softmax.hpp"

namespace kvgate::ref {
namespace {

// Cut by length alone, so that the answer does not depend on the number of threads.
Index parts_of(Index keys) { return std::clamp<Index>(keys / 1024, 1, 32); }

// Calls body(part, first, count) on every block of [0, keys); the parts may run side by side.
void for_each_block(Index keys, const std::function<void(Index, Index, Index)>& body) {
  const Index parts = parts_of(keys);
#pragma omp taskloop default(shared) grainsize(1) if (parts > 1)
  for (std::size_t task = 0; task < static_cast<std::size_t>(parts); ++task) {
    const auto part = static_cast<Index>(task);
    const Index end = keys * (part + 1) / parts;
    for (Index first = keys * part / parts; first < end; first += block_keys) {
      body(part, first, std::min(block_keys, end - first));
    }
  }
}

Matrix load_block(const Attention::Load& load, Index dim, Index first, Index count) {
  Matrix block(dim, count);
  for (Index i = 0; i < count; ++i) load(first + i, column(block, i));
  return block;
}

// KeyWeights of every query: a row per key that any of them may see, from key `first` on.
struct Weights {
  Index first;
  Matrix p;
  Matrix error;
  Matrix tilt;

  KeyWeights of(Index query) {
    return {first, column(p, query), column(error, query), column(tilt, query)};
  }
};

// What the errors of q's values are shares of.
Matrix sizes_of_q(const Matrix& q, double scale, const Arithmetic& arithmetic) {
  // A scaled q that is subnormal is rounded as coarsely as the smallest normal one.
  const double least_normal = underflow_error(arithmetic.half()) / unit_roundoff(arithmetic.half());
  Matrix sizes = q.cwiseAbs().cwiseMax(arithmetic.rounded_q ? least_normal / std::abs(scale) : 0);
  // An integer is as coarse as the largest value of its block, and no finer than a normal scale.
  constexpr Index block = 32;
  for (Index first = 0; arithmetic.int8_q && first < q.rows(); first += block) {
    for (Index query = 0; query < q.cols(); ++query) {
      const auto values = column(sizes, query).subspan(first, std::min(block, q.rows() - first));
      const double peak = std::ranges::max(values);
      std::ranges::fill(values, peak > 0 ? std::max(peak, 127 * 0x1p-14) : 0);
    }
  }
  return sizes;
}

Weights multiply_keys(const Attention& attention, const Arithmetic& arithmetic) {
  const Index dim = std::ssize(attention.queries.front().q);
  Matrix q(dim, attention.queries.size());
  Index first = attention.keys;
  Index end = 0;
  for (Index i = 0; i < q.cols(); ++i) {
    const Query& query = attention.queries[i];
    std::ranges::copy(query.q, column(q, i).begin());
    first = std::min(first, attention.first_key(query));
    end = std::max(end, query.tree.empty() ? query.position + 1 : attention.keys);
  }
  const Matrix abs_q = sizes_of_q(q, attention.scale, arithmetic);
  const Index keys = std::max<Index>(std::min(end, attention.keys) - first, 0);
  Weights weights{first, Matrix(keys, q.cols()), Matrix(keys, q.cols()), Matrix(keys, q.cols())};
  for_each_block(keys, [&](Index, Index at, Index count) {
    Matrix k = load_block(attention.load_key, dim, first + at, count);
    set_dots(weights.p.middleRows(at, count), k, q);
    k = k.cwiseAbs();
    set_dots(weights.error.middleRows(at, count), k, abs_q);
  });
  return weights;
}

// Weighted sums of the values, a column per query.
struct Moments {
  Matrix out;     // sum p v
  Matrix tilt;    // sum tilt v
  Matrix error;   // sum error |v|
  Matrix square;  // sum p v^2
  double largest_value = 0;
};

Moments multiply_values(const Attention& attention, const Weights& weights) {
  const Matrix zero = Matrix::Zero(attention.v_dim, weights.p.cols());
  std::vector<Moments> parts(parts_of(weights.p.rows()), {zero, zero, zero, zero});
  for_each_block(weights.p.rows(), [&](Index part, Index at, Index count) {
    Moments& sums = parts[part];
    Matrix v = load_block(attention.load_value, attention.v_dim, weights.first + at, count);
    add_product(sums.out, v, weights.p.middleRows(at, count));
    if (attention.census) {
      sums.largest_value = std::max(sums.largest_value, v.cwiseAbs().maxCoeff());
      return;
    }
    add_product(sums.tilt, v, weights.tilt.middleRows(at, count));
    v = v.cwiseAbs();
    add_product(sums.error, v, weights.error.middleRows(at, count));
    v = v.cwiseAbs2();
    add_product(sums.square, v, weights.p.middleRows(at, count));
  });
  Moments total = std::move(parts.front());
  for (const Moments& part : std::span(parts).subspan(1)) {
    total.out += part.out;
    total.tilt += part.tilt;
    total.error += part.error;
    total.square += part.square;
    total.largest_value = std::max(total.largest_value, part.largest_value);
  }
  return total;
}

// What the formats that a value passes through may lose of it below their normal range.
double underflow_errors(const Arithmetic& arithmetic) {
  return underflow_error(arithmetic.output) + underflow_error(arithmetic.partials) +
         (arithmetic.rounded_cache ? underflow_error(arithmetic.half()) : 0);
}

void bound_any_data(AttentionRow& row, const Softmax& softmax, const Moments& moments, Index query,
                    const Arithmetic& arithmetic) {
  const double u_out = unit_roundoff(arithmetic.output);
  const double underflow = underflow_errors(arithmetic);
  for (Index d = 0; d < moments.out.rows(); ++d) {
    const double size = std::abs(row.out[d]);
    const double deviation = std::sqrt(std::max(moments.square(d, query) - size * size, 0.0));
    const double before_cast =
        moments.error(d, query) + softmax.normaliser * size + softmax.shift * deviation;
    row.bound[d] = u_out * size + underflow + (1 + u_out) * before_cast;
  }
}

void bound_census(AttentionRow& row, double largest_value, Index jumps,
                  const Arithmetic& arithmetic) {
  const auto keys = static_cast<double>(row.keys);
  const double one_key = largest_value / keys;
  const double u_part = unit_roundoff(arithmetic.partials);
  // Every probability is 1, and is cast as the prescale itself.
  const double cast = round_to(arithmetic.probabilities, arithmetic.prescale) / arithmetic.prescale;
  const double relative = unit_roundoff(arithmetic.output) + arithmetic.cache_error() + u_part +
                          arithmetic.exp_error() + std::abs(cast - 1) + 0x1p-20;
  // Each run of keys adds at most one value to a partial sum, and a row may start inside a tile.
  const double turns = arithmetic.split_tile > 0 ? keys / arithmetic.split_tile + 1 : 0;
  const double breaks = static_cast<double>(jumps) + turns;
  // Warps that take turns at the keys have sums that walk at random, and FP32 LSEs weigh them.
  const double walks = std::sqrt(keys) * std::log(keys);
  const double absolute = underflow_errors(arithmetic) +
                          (0x1p-21 * (most_splits + breaks + walks) + u_part * breaks) * one_key;
  for (std::size_t d = 0; d < row.out.size(); ++d) {
    row.bound[d] = relative * std::abs(row.out[d]) + absolute;
  }
  row.bound_per_split = u_part * one_key;
}

std::vector<double> copy_column(const Matrix& matrix, Index index) {
  return {matrix.col(index).data(), matrix.col(index).data() + matrix.rows()};
}

}  // namespace

bool Attention::sees(const Query& query, Index key) const {
  if (query.position < 0 || key < first_key(query)) return false;
  const Index draft = key - (keys - std::ssize(query.tree));
  return draft >= 0 ? query.tree[draft] != 0 : key <= query.position;
}

std::vector<AttentionRow> attend(const Attention& attention, const Arithmetic& arithmetic) {
  const Index queries = std::ssize(attention.queries);
  Weights weights = multiply_keys(attention, arithmetic);
  std::vector<Softmax> softmaxes(queries);
#pragma omp taskloop default(shared) grainsize(1) if (parts_of(weights.p.rows()) > 1)
  for (std::size_t i = 0; i < softmaxes.size(); ++i) {
    softmaxes[i] = softmax(attention, attention.queries[i], arithmetic, weights.of(i));
  }
  const Moments moments = multiply_values(attention, weights);

  std::vector<AttentionRow> rows(queries);
  for (Index i = 0; i < queries; ++i) {
    AttentionRow& row = rows[i] = {.out = copy_column(moments.out, i),
                                   .bound = std::vector<double>(attention.v_dim),
                                   .tilt = copy_column(moments.tilt, i),
                                   .lse = softmaxes[i].lse,
                                   .lse_bound = softmaxes[i].lse_bound,
                                   .denominator = softmaxes[i].denominator,
                                   .keys = softmaxes[i].keys,
                                   .diffuse = softmaxes[i].diffuse};
    if (row.keys == 0) continue;
    if (attention.census) {
      const Index jumps = attention.jumps + std::ranges::count(attention.queries[i].tree, 0);
      bound_census(row, moments.largest_value, jumps, arithmetic);
    } else {
      bound_any_data(row, softmaxes[i], moments, i, arithmetic);
    }
  }
  return rows;
}

Probabilities probabilities(const Attention& attention, const Arithmetic& arithmetic) {
  Weights weights = multiply_keys(attention, arithmetic);
  softmax(attention, attention.queries.front(), arithmetic, weights.of(0));
  return {weights.first, copy_column(weights.p, 0)};
}

}  // namespace kvgate::ref
