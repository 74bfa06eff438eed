// The matrix products of the references. Eigen is slow to compile, so only their sources see it.
#pragma once

#include <Eigen/Core>
#include <span>

#include "references/formats.hpp"

namespace kvgate::ref {

// A column holds one key, one query, or one query's scores.
using Matrix = Eigen::MatrixXd;
using MatrixIn = Eigen::Ref<const Matrix>;
using MatrixOut = Eigen::Ref<Matrix>;

// Keys are taken this many at a time, so that they stay in the processor's cache.
constexpr Index block_keys = 64;

// out += a b
void add_product(MatrixOut out, const MatrixIn& a, const MatrixIn& b);
// out = a' b
void set_dots(MatrixOut out, const MatrixIn& a, const MatrixIn& b);

inline std::span<double> column(Matrix& matrix, Index index) {
  return {matrix.data() + index * matrix.rows(), static_cast<std::size_t>(matrix.rows())};
}

}  // namespace kvgate::ref
