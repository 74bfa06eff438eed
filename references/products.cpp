#include "references/products.hpp"

namespace kvgate::ref {

void add_product(MatrixOut out, const MatrixIn& a, const MatrixIn& b) { out.noalias() += a * b; }

void set_dots(MatrixOut out, const MatrixIn& a, const MatrixIn& b) {
  out.noalias() = a.transpose() * b;
}

}  // namespace kvgate::ref
