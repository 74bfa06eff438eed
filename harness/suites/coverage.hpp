// The books of a covering array: which combinations of levels some row already has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace kvgate::harness {

// A level of each factor. A tuple is a row in which only a few factors are set.
using Row = std::vector<int>;
constexpr int unset = -1;

class Coverage {
 public:
  enum class State : std::uint8_t { open, covered, impossible };

  // Keeps every tuple of up to `strength` factors; `levels` is each factor's number of them.
  Coverage(std::vector<int> levels, int strength);

  // Tuples are numbered from the smallest to the largest.
  std::size_t size() const { return states_.size(); }
  Row tuple(std::size_t index) const;
  bool is_open(std::size_t index) const { return states_[index] == State::open; }
  void rule_out(std::size_t index) { states_[index] = State::impossible; }
  // Whether some part of it has been ruled out.
  bool rules_out(const Row& tuple) const;

  // Per level of an unset factor, the open tuples that it would complete; -1 if one is impossible.
  std::vector<int> gains(const Row& partial, std::size_t factor) const;
  // Returns whether the row has a tuple that was not covered.
  bool cover(const Row& row);
  void reopen_covered();

 private:
  struct Combination {
    std::vector<std::size_t> factors;
    std::size_t first;  // The number of its first tuple.
  };

  static constexpr std::size_t none = SIZE_MAX;
  std::size_t index_of(const Combination& combination, const Row& row) const;

  std::vector<int> levels_;
  std::vector<Combination> combinations_;
  std::vector<std::vector<std::size_t>> combinations_of_factor_;
  std::vector<State> states_;
};

}  // namespace kvgate::harness
