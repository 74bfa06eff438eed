#include "references/matrix_state.hpp"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>

namespace kvgate::ref {
namespace {

using Numbers = Eigen::ArrayXd;

struct InexactRow {
  explicit InexactRow(const std::vector<Inexact>& numbers)
      : value(numbers.size()), error(numbers.size()) {
    for (Index i = 0; i < value.size(); ++i) {
      value[i] = numbers[i].value;
      error[i] = numbers[i].error;
    }
    size = value.abs();
    length = value.matrix().norm();
    dot_error = error + summing_error(value.size()) * (size + error);
  }

  Numbers value, error, size;
  Numbers dot_error;  // What a dot product with it loses, for each unit of the other side.
  double length;
};

struct Coefficients {
  explicit Coefficients(const MatrixToken& token)
      : decay(token.decay), key(token.key), query(token.query) {}

  InexactRow decay, key, query;
};

// Its error is bounded twice: by element, which is tight for a few tokens, and in length, which no
// step amplifies. So the bound grows with the number of tokens, and not exponentially.
class StateRow {
 public:
  explicit StateRow(Index columns)
      : value_(columns), error_(columns), mass_(columns), fresh_(columns) {}

  void start(const double* from) {
    value_ = Eigen::Map<const Numbers>(from, value_.size());
    error_.setZero();
    error_length_ = 0;
  }

  void decay(const InexactRow& factor) {
    fresh_ = (value_.abs() + error_) * (factor.error * (1 + u) + u * factor.value) + fp32_least;
    value_ *= factor.value;
    error_ *= factor.value;
    error_length_ *= factor.value.maxCoeff();
    take_fresh_error();
    mass_ = value_.abs() + error_;
  }

  // s += strength * value * key
  void add(Inexact strength, double value, const InexactRow& key) {
    add_multiple(strength * Inexact{value}, 0, key);
  }

  // s += strength * (value - s.key) * key
  void correct(Inexact strength, double value, const InexactRow& key) {
    const double recalled = (value_ * key.value).sum();
    const double inherited = inherited_by(key);
    const double fresh = (mass_ * key.dot_error).sum();
    const double terms = std::abs(value) + std::abs(recalled) + inherited + fresh;
    add_multiple({strength.value * (value - recalled),
                  strength.most() * (fresh + 2 * u * terms) + strength.error * terms + fp32_least},
                 strength.value * inherited, key);
  }

  void round_to(Format format) {
    fresh_ = rounding_error(format);
    take_fresh_error();
  }

  // The mass has the old row and the update apart, for a kernel that multiplies each by the query.
  Inexact dot(const InexactRow& query) const {
    return {(value_ * query.value).sum(), inherited_by(query) +
                                              ((mass_ + error_) * query.dot_error).sum() +
                                              static_cast<double>(value_.size()) * fp32_least};
  }

  void store(Format format, Expected& to, Index row) const {
    const Index columns = value_.size();
    Eigen::Map<Numbers>(&to.values[row * columns], columns) = value_;
    Eigen::Map<Numbers>(&to.bounds[row * columns], columns) = error_ + rounding_error(format);
  }

 private:
  static constexpr double u = fp32_roundoff;

  Numbers rounding_error(Format format) const {
    const double relative = format == Format::fp32 ? 0 : unit_roundoff(format);
    return relative * (value_.abs() + error_) + underflow_error(format);
  }

  double inherited_by(const InexactRow& other) const {
    return std::min((error_ * other.size).sum(), error_length_ * other.length);
  }

  // `inherited` is the part of the multiple's error that comes from the row's own. It moves that
  // error about, and makes it no longer.
  void add_multiple(Inexact multiple, double inherited, const InexactRow& key) {
    const double most = multiple.most() + inherited;
    mass_ += most * (key.size + key.error);
    fresh_ = (multiple.error + u * most) * key.size + (1 + u) * most * key.error + u * mass_ +
             2 * fp32_least;
    value_ += multiple.value * key.value;
    error_ += inherited * key.size;
    take_fresh_error();
  }

  void take_fresh_error() {
    error_length_ += fresh_.matrix().norm();
    error_ = (error_ + fresh_).min(error_length_);
  }

  Numbers value_, error_;
  Numbers mass_;  // At least the magnitudes of this token's terms.
  Numbers fresh_;
  double error_length_ = 0;
};

}  // namespace

Trajectory advance_matrix(std::span<const double> state, std::span<const MatrixToken> tokens,
                          bool corrects, const StateArithmetic& arithmetic) {
  const Index rows = std::ssize(tokens.front().values);
  const Index columns = std::ssize(state) / rows;
  const std::vector<Coefficients> all(tokens.begin(), tokens.end());
  Trajectory path{std::vector(tokens.size(), Expected(rows)), {}};
  while (path.states.size() < (arithmetic.drafts ? tokens.size() : 1))
    path.states.emplace_back(rows * columns);

  StateRow s(columns);
  for (Index row = 0; row < rows; ++row) {
    s.start(&state[row * columns]);
    for (std::size_t t = 0; t < tokens.size(); ++t) {
      s.decay(all[t].decay);
      if (corrects) {
        s.correct(tokens[t].strength, tokens[t].values[row], all[t].key);
      } else {
        s.add(tokens[t].strength, tokens[t].values[row], all[t].key);
      }
      if (arithmetic.drafts || t + 1 == tokens.size())
        s.store(arithmetic.state, path.states[arithmetic.drafts ? t : 0], row);
      if (arithmetic.rounded_carry) s.round_to(arithmetic.state);
      const Inexact out = s.dot(all[t].query);
      path.outs[t].values[row] = out.value;
      path.outs[t].bounds[row] = out.error;
    }
  }
  return path;
}

}  // namespace kvgate::ref
