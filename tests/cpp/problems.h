// Problems and options for tests of the planner.
#pragma once

#include <cstdint>
#include <iterator>
#include <random>
#include <stdexcept>
#include <string>
#include <string_view>

#include "core/math.h"
#include "core/options.h"
#include "core/problem.h"
#include "planner/planner.h"

namespace mygemm::test {

constexpr Matrix row_major(DType dtype, std::int64_t rows, std::int64_t cols) {
  return {dtype, {rows * cols, cols, 1}};
}

/// All matrices are row-major and without gaps.
constexpr Problem product(DType dtype, std::int64_t m, std::int64_t n, std::int64_t k,
                          std::int64_t batch = 1) {
  const Matrix d = row_major(dtype, m, n);
  return {batch, m, n, k, row_major(dtype, m, k), row_major(dtype, k, n), d, d};
}

inline std::string describe(const Problem& problem) {
  std::string text(name_of(problem.dtype()));
  for (const std::int64_t size : {problem.batch, problem.m, problem.n, problem.k}) {
    text += ' ' + std::to_string(size);
  }
  for (const Matrix& matrix : {problem.a, problem.b}) {
    text += " (" + std::to_string(matrix.strides.batch) + ", " +
            std::to_string(matrix.strides.row) + ", " + std::to_string(matrix.strides.col) +
            (matrix.aligned ? ")" : ", unaligned)");
  }
  return text;
}

inline Options forcing(std::string_view kernel) {
  Options options;
  options.kernel = kernel;
  return options;
}

/// Why the planner has no plan, or nothing if it has one.
inline std::string refusal(const Problem& problem, const Device& device, const Options& options) {
  try {
    planner::choose(problem, device, options);
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return {};
}

/// The same sequence with every standard library, which its distributions would not give.
class RandomProblems {
 public:
  explicit RandomProblems(std::uint64_t seed) : random_(seed) {}

  Problem next() {
    const DType dtype = one_in(2) ? DType::f16 : kAllDTypes[below(std::size(kAllDTypes))];
    const std::int64_t n = size(15);
    return next(dtype, n, one_in(40) ? 0 : size(15));
  }

  Problem next(DType dtype, std::int64_t n, std::int64_t k) {
    const std::int64_t m = size(15);
    Problem problem = product(dtype, m, n, k, one_in(3) ? size(10) : 1);
    problem.a = operand(dtype, m, k);
    problem.b = operand(dtype, k, n);
    problem.has_c = one_in(3);
    problem.c = operand(dtype, m, n);
    if (one_in(4)) problem.d.dtype = accumulator_of(dtype);
    return problem;
  }

  /// About as many of each number of bits, and half of them round.
  std::int64_t size(int most_bits) {
    const std::int64_t size = 1 + below(std::uint64_t{1} << below(most_bits + 1));
    return one_in(2) ? round_up(size, 8) : size;
  }

 private:
  std::int64_t below(std::uint64_t limit) { return static_cast<std::int64_t>(random_() % limit); }
  bool one_in(int cases) { return below(cases) == 0; }

  Matrix operand(DType dtype, std::int64_t rows, std::int64_t cols) {
    const bool by_rows = one_in(2);
    const std::int64_t step = one_in(10) ? 2 : 1;
    const std::int64_t gap = one_in(5) ? below(9) : 0;
    const std::int64_t pitch = one_in(20) ? 0 : (by_rows ? cols : rows) * step + gap;
    const Strides strides{one_in(4) ? 0 : pitch * (by_rows ? rows : cols), pitch, step};
    return {dtype, by_rows ? strides : strides.transposed(), !one_in(6)};
  }

  std::mt19937_64 random_;
};

}  // namespace mygemm::test
