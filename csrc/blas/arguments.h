// Turns the arguments of blas::gemm into the library's own terms. Pure: it calls no CUDA function.
#pragma once

#include <string>

#include "core/operands.h"
#include "core/options.h"
#include "core/problem.h"
#include "mygemm/blas.h"

namespace mygemm::blas {

/// C and D are the same row-major matrix.
struct Product {
  Problem problem;
  Operands operands;
};

/// Throws std::invalid_argument, naming the argument at fault.
Product product_of(Order order, std::int64_t m, std::int64_t n, std::int64_t k,
                   std::complex<double> alpha, const Input& a, const Input& b,
                   std::complex<double> beta, const Output& c);

mygemm::Options planner_options(const Options& options);

/// Throws std::invalid_argument.
[[noreturn]] void refuse(const std::string& reason);

}  // namespace mygemm::blas
