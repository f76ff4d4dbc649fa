// What blas::gemm makes of its arguments, against the definitions of BLAS.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "blas/arguments.h"

namespace mygemm::blas {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

alignas(16) double memory[3][64];

struct Call {
  Order order = Order::row_major;
  std::int64_t m = 2;
  std::int64_t n = 3;
  std::int64_t k = 4;
  std::complex<double> alpha = 1;
  Input a{memory[0], CUDA_R_64F, 5};
  Input b{memory[1], CUDA_R_64F, 6};
  std::complex<double> beta = 0;
  Output c{memory[2], CUDA_R_64F, 7};

  Product product() const { return product_of(order, m, n, k, alpha, a, b, beta, c); }

  void set_types(cudaDataType_t operands, cudaDataType_t result) {
    a.type = b.type = operands;
    c.type = result;
  }
};

/// Does what the kernels would, in double.
void evaluate(const Product& product) {
  const auto& [problem, operands] = product;
  const auto read = [](const void* data, const Matrix& matrix, int i, int j) {
    return static_cast<const double*>(data)[matrix.strides.offset(0, i, j)];
  };
  for (int i = 0; i < problem.m; ++i) {
    for (int j = 0; j < problem.n; ++j) {
      double sum = 0;
      for (int l = 0; l < problem.k; ++l) {
        sum += read(operands.a, problem.a, i, l) * read(operands.b, problem.b, l, j);
      }
      static_cast<double*>(operands.d)[problem.d.strides.offset(0, i, j)] =
          operands.alpha.real * sum + operands.beta.real * read(operands.c, problem.c, i, j);
    }
  }
}

std::vector<double> by_definition(const Call& call) {
  const auto index = [&call](std::int64_t row, std::int64_t col, std::int64_t leading) {
    return call.order == Order::row_major ? row * leading + col : col * leading + row;
  };
  const auto op = [&index](const Input& x, int i, int j) {
    if (x.transpose == Transpose::yes) std::swap(i, j);
    return static_cast<const double*>(x.data)[index(i, j, x.leading_dimension)];
  };
  std::vector<double> c(std::begin(memory[2]), std::end(memory[2]));
  for (int i = 0; i < call.m; ++i) {
    for (int j = 0; j < call.n; ++j) {
      double& value = c[index(i, j, call.c.leading_dimension)];
      value *= call.beta.real();
      for (int l = 0; l < call.k; ++l) {
        value += call.alpha.real() * op(call.a, i, l) * op(call.b, l, j);
      }
    }
  }
  return c;
}

TEST(BlasArguments, EveryOrderAndTransposeFollowsTheDefinition) {
  for (int choice = 0; choice < 8; ++choice) {
    SCOPED_TRACE(choice);
    for (int i = 0; i < 3; ++i) std::iota(std::begin(memory[i]), std::end(memory[i]), 100 * i);
    Call call;
    call.order = choice & 1 ? Order::column_major : Order::row_major;
    call.a.transpose = choice & 2 ? Transpose::yes : Transpose::no;
    call.b.transpose = choice & 4 ? Transpose::yes : Transpose::no;
    call.alpha = 2;
    call.beta = -3;
    const std::vector<double> expected = by_definition(call);
    const Product product = call.product();
    evaluate(product);
    EXPECT_THAT(memory[2], testing::ElementsAreArray(expected));
    EXPECT_TRUE(product.problem.has_c);
    EXPECT_EQ(product.problem.d.strides.col, 1);
  }
}

TEST(BlasArguments, ATermWhoseFactorIsZeroIsNotRead) {
  Call call;
  EXPECT_FALSE(call.product().problem.has_c);
  call.set_types(CUDA_R_32F, CUDA_R_32F);
  call.alpha = call.beta = 1e-60;
  call.a.data = call.b.data = nullptr;
  EXPECT_FALSE(call.product().problem.has_c);
  EXPECT_EQ(call.product().problem.k, 0);
}

TEST(BlasArguments, AnEmptySumIgnoresAlphaAndAnEmptyResultItsAddress) {
  Call call;
  call.k = 0;
  call.alpha = std::numeric_limits<double>::infinity();
  EXPECT_EQ(call.product().operands.alpha.real, 1);
  call.m = 0;
  call.c.data = nullptr;
  EXPECT_TRUE(call.product().problem.empty());
}

TEST(BlasArguments, CarriesTypesFactorsAndAlignment) {
  Call call;
  call.set_types(CUDA_R_8I, CUDA_R_32I);
  call.alpha = -7;
  call.b.data = memory[1] + 1;
  const auto [problem, operands] = call.product();
  EXPECT_EQ(problem.dtype(), DType::i8);
  EXPECT_EQ(problem.d.dtype, DType::i32);
  EXPECT_EQ(operands.alpha.integer, -7);
  EXPECT_TRUE(problem.a.aligned);
  EXPECT_FALSE(problem.b.aligned);
  EXPECT_EQ(planner_options({nullptr, 0, Precision::tf32}).precision, mygemm::Precision::tf32);
}

TEST(BlasArguments, NamesTheArgumentAtFault) {
  const std::pair<std::function<void(Call&)>, const char*> faults[] = {
      {[](Call& call) { call.n = -1; }, "n must be from 0 to 2147483647, not -1"},
      {[](Call& call) { call.m = kMaxExtent + 1; }, "m must be from 0"},
      {[](Call& call) { call.a.leading_dimension = 3; }, "of A must be at least 4, not 3"},
      {[](Call& call) { call.c.leading_dimension = 2; }, "of C must be at least 3, not 2"},
      {[](Call& call) { call.b.leading_dimension = std::int64_t{1} << 62; }, "B must be at most"},
      {[](Call& call) {
         call.b = {memory[1], CUDA_R_64F, 3, Transpose::yes};
       },
       "at least 4"},
      {[](Call& call) { call.a.type = CUDA_R_4I; }, "A has cudaDataType 16"},
      {[](Call& call) { call.b.type = CUDA_R_32F; }, "A is float64 and B is float32"},
      {[](Call& call) { call.set_types(CUDA_R_16F, CUDA_R_16BF); }, "be float16 or float32 for"},
      {[](Call& call) { call.set_types(CUDA_R_16I, CUDA_R_32I); }, "C must be int16 for"},
      {[](Call& call) {
         call.beta = {1, 2};
       },
       "beta must be real"},
      {[](Call& call) { call.set_types(CUDA_R_32I, CUDA_R_32I), call.alpha = 0.5; }, "whole"},
      {[](Call& call) { call.b.data = nullptr; }, "B is a null pointer"},
      {[](Call& call) { call.c.data = reinterpret_cast<char*>(memory[2]) + 4; }, "multiple of 8"},
      {[](Call& call) { call.c.data = memory[0]; }, "C must not overlap A or B"},
  };
  for (const auto& [spoil, reason] : faults) {
    Call call;
    spoil(call);
    EXPECT_THAT([&call] { call.product(); },
                ThrowsMessage<std::invalid_argument>(HasSubstr(reason)));
  }
}

}  // namespace
}  // namespace mygemm::blas
