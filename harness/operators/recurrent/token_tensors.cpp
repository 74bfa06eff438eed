#include "harness/operators/recurrent/token_tensors.hpp"

#include <algorithm>

#include "harness/operators/recurrent/state_pool.hpp"

namespace kvgate::harness {
namespace {

constexpr Index token_element_bytes = 2;
constexpr Index vector_elements = 8;

Shape whole_shape(const RecurrentStep& step, const TokenTensor& tensor) {
  Shape shape = step.ragged ? Shape{1, step.all_tokens()} : Shape{step.batch(), step.most_tokens()};
  for (const Index size : tensor.shape) shape.push_back(size);
  return shape;
}

// Each tensor has gaps of another size, so that one tensor's strides do not serve for another.
Shape gapped_strides(const Shape& shape, Index number) {
  Shape strides = contiguous_strides(shape);
  for (auto dim = shape.size() - 1; dim-- > 0;) {
    strides[dim] =
        round_up(strides[dim + 1] * shape[dim + 1], vector_elements) + vector_elements * number;
  }
  return strides;
}

// As they leave a projection or the convolution, with more of its row after them.
void lay_out_fused(Problem& problem, const RecurrentStep& step,
                   const std::vector<TokenTensor>& tensors, Index alignment) {
  const Index unit = std::max(alignment / token_element_bytes, vector_elements);
  std::vector<Tensor> parts;
  Index row = 0;
  for (const auto& tensor : tensors) {
    if (!tensor.fused) continue;
    const Shape shape = whole_shape(step, tensor);
    parts.push_back({tensor.name, step.dtype, shape, contiguous_strides(shape),
                     problem.buffers.size(), row * token_element_bytes});
    row += round_up(parts.back().strides[1], unit);
  }
  for (Tensor& part : parts) {
    part.strides[1] = row + 2 * unit;
    part.strides[0] = part.shape[1] * part.strides[1];
    problem.tensors.push_back(part);
  }
  std::string name;
  for (const Tensor& part : parts) name += part.name;
  problem.add_buffer(name, Role::data, parts.back().offset + parts.back().span());
}

void write_drawn_row(const Tensor& tensor, const RandomStream& row, const DrawElement& draw,
                     std::byte* to) {
  const Format format = format_of(tensor.dtype);
  const Index bytes = ref::bytes_of(format);
  for (Index i = 0; i < tensor.shape.back(); ++i) ref::store(format, draw(row, i), to + i * bytes);
}

}  // namespace

void lay_out_tokens(Problem& problem, const Case& c, const RecurrentStep& step,
                    const std::vector<TokenTensor>& tensors, Index alignment) {
  const bool fused = c.text("views") == "fused";
  const bool gapped = c.text("views") == "gapped";
  if (fused) lay_out_fused(problem, step, tensors, alignment);
  if (fused || gapped) problem.features.insert(fused ? "fused_inputs" : "strided_tokens");
  Index number = 0;
  for (const auto& tensor : tensors) {
    const Shape shape = whole_shape(step, tensor);
    if (!fused || !tensor.fused) {
      problem.add(tensor.name, tensor.name == "out" ? Role::output : Role::data, step.dtype, shape,
                  gapped ? gapped_strides(shape, ++number) : Shape());
    }
    problem.work.bytes +=
        static_cast<double>(problem.tensor(tensor.name).elements() * token_element_bytes);
  }
}

RecurrentFiller::RecurrentFiller(const Problem& problem, Index seed)
    : problem_(problem), seed_(seed), requests_(read_requests(problem)) {}

void RecurrentFiller::tokens(const std::string& name, const DrawElement& draw) const {
  const Tensor& tensor = problem_.tensor(name);
  const Index heads = tensor.shape.size() == 4 ? tensor.shape[2] : 1;
  const RandomStream all(seed_, name);
#pragma omp parallel for if (tensor.elements() > least_threaded_work)
  for (Index number = 0; number < std::ssize(requests_); ++number) {
    const StateRequest& request = requests_[number];
    for (Index token = 0; request.is_live() && token < request.tokens; ++token) {
      for (Index head = 0; head < heads; ++head) {
        write_drawn_row(tensor, all[number][token][head], draw,
                        token_data(problem_, tensor, request, token, head));
      }
    }
  }
}

void RecurrentFiller::parameter(const std::string& name, const DrawElement& draw) const {
  const Tensor& tensor = problem_.tensor(name);
  const RandomStream all(seed_, name);
  for (Index row = 0; row < tensor.elements() / tensor.shape.back(); ++row)
    write_drawn_row(tensor, all[row], draw, problem_.data(tensor, {row}));
}

void RecurrentFiller::states(const DrawElement& draw, std::optional<Index> window) const {
  const StateView pool(problem_);
  const RandomStream all(seed_, "state");
  const Index matrices = std::ssize(requests_) * pool.heads;
#pragma omp parallel for if (matrices * pool.rows * pool.columns > least_threaded_work)
  for (Index matrix = 0; matrix < matrices; ++matrix) {
    const Index number = matrix / pool.heads;
    const Index head = matrix % pool.heads;
    const StateRequest& request = requests_[number];
    if (!request.is_live()) continue;
    std::vector<double> values(pool.columns);
    for (Index row = 0; row < window.value_or(pool.rows); ++row) {
      const RandomStream stream = all[number][head][row];
      for (Index i = 0; i < pool.columns; ++i) values[i] = draw(stream, i);
      pool.write_row(request.source, head, window ? request.accepted - 1 + row : row, values);
    }
  }
}

}  // namespace kvgate::harness
