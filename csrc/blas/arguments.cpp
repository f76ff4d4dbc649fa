#include "blas/arguments.h"

#include <cmath>
#include <stdexcept>

#include "core/math.h"

namespace mygemm::blas {
namespace {

using std::to_string;

/// Keeps every offset in bytes within 64 bits.
constexpr std::int64_t kMaxSpan = std::int64_t{1} << 58;

DType dtype_of(cudaDataType_t type, const char* name) {
  // clang-format off
  switch (type) {
    case CUDA_R_16F:  return DType::f16;
    case CUDA_R_16BF: return DType::bf16;
    case CUDA_R_32F:  return DType::f32;
    case CUDA_R_64F:  return DType::f64;
    case CUDA_C_32F:  return DType::c64;
    case CUDA_C_64F:  return DType::c128;
    case CUDA_R_8I:   return DType::i8;
    case CUDA_R_8U:   return DType::u8;
    case CUDA_R_16I:  return DType::i16;
    case CUDA_R_32I:  return DType::i32;
    case CUDA_R_64I:  return DType::i64;
    default: break;
  }
  // clang-format on
  refuse(std::string(name) + " has cudaDataType " + to_string(type) +
         ", which is not supported; the types are CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F, "
         "CUDA_C_32F, CUDA_C_64F, CUDA_R_8I, CUDA_R_8U, CUDA_R_16I, CUDA_R_32I and CUDA_R_64I");
}

std::string spelled(DType dtype) { return std::string(name_of(dtype)); }

void check_dtypes(DType a, DType b, DType c) {
  if (a != b) {
    refuse("A and B must have the same type, but A is " + spelled(a) + " and B is " + spelled(b));
  }
  const DType wide = is_16_bit_float(a) || size_of(a) == 1 ? accumulator_of(a) : a;
  if (c != a && c != wide) {
    refuse("C must be " + spelled(a) + (wide == a ? "" : " or " + spelled(wide)) +
           " for operands of " + spelled(a) + ", not " + spelled(c));
  }
}

void check_extent(std::int64_t extent, const char* name) {
  if (extent < 0 || extent > kMaxExtent) {
    refuse(std::string(name) + " must be from 0 to " + to_string(kMaxExtent) + ", not " +
           to_string(extent));
  }
}

/// `rows` and `cols` are those of op(X).
Matrix matrix_of(const Input& input, Order order, std::int64_t rows, std::int64_t cols,
                 const char* name) {
  const bool rows_are_dense = (order == Order::row_major) == (input.transpose == Transpose::no);
  const std::int64_t pitch = input.leading_dimension;
  const std::int64_t least = larger<std::int64_t>(rows_are_dense ? cols : rows, 1);
  const std::int64_t most = kMaxSpan / larger<std::int64_t>(rows_are_dense ? rows : cols, 1);
  if (pitch < least || pitch > most) {
    refuse("the leading dimension of " + std::string(name) + " must be " +
           (pitch < least ? "at least " + to_string(least) : "at most " + to_string(most)) +
           ", not " + to_string(pitch));
  }
  return {dtype_of(input.type, name), rows_are_dense ? Strides{0, pitch, 1} : Strides{0, 1, pitch},
          is_aligned(input.data)};
}

void check_address(const void* address, DType dtype, const char* name) {
  if (address == nullptr) refuse(std::string(name) + " is a null pointer");
  if (reinterpret_cast<std::uintptr_t>(address) % size_of(dtype) != 0) {
    refuse("the address of " + std::string(name) + " must be a multiple of " +
           to_string(size_of(dtype)) + " for " + spelled(dtype));
  }
}

/// Rounded as the kernels will round it, so that a factor that becomes 0 there counts as 0 here.
Scalar scalar_of(std::complex<double> factor, DType dtype, const char* name) {
  if (factor.imag() != 0 && !is_complex(dtype)) {
    refuse(std::string(name) + " must be real for a result of " + spelled(dtype));
  }
  if (is_integer(dtype)) {
    const double value = factor.real();
    if (value != std::trunc(value) || std::abs(value) > 0x1p53) {
      refuse(std::string(name) + " must be a whole number within 2^53 for a result of " +
             spelled(dtype) + ", not " + to_string(value));
    }
    return {value, 0, static_cast<std::int64_t>(value)};
  }
  if (dtype != DType::f64 && dtype != DType::c128) factor = std::complex<float>(factor);
  return {factor.real(), factor.imag(), 0};
}

bool is_zero(const Scalar& scalar) { return scalar.real == 0 && scalar.imag == 0; }

mygemm::Precision precision_of(Precision precision) {
  // clang-format off
  switch (precision) {
    case Precision::fp32:   return mygemm::Precision::fp32;
    case Precision::ieee:   return mygemm::Precision::ieee;
    case Precision::fp16x3: return mygemm::Precision::fp16x3;
    case Precision::tf32:   return mygemm::Precision::tf32;
  }
  // clang-format on
  refuse("unknown precision " + to_string(static_cast<int>(precision)));
}

}  // namespace

Product product_of(Order order, std::int64_t m, std::int64_t n, std::int64_t k,
                   std::complex<double> alpha, const Input& a, const Input& b,
                   std::complex<double> beta, const Output& c) {
  check_extent(m, "m");
  check_extent(n, "n");
  check_extent(k, "k");
  Problem problem;
  problem.a = matrix_of(a, order, m, k, "A");
  problem.b = matrix_of(b, order, k, n, "B");
  problem.c = problem.d = matrix_of({c.data, c.type, c.leading_dimension}, order, m, n, "C");
  check_dtypes(problem.a.dtype, problem.b.dtype, problem.d.dtype);

  Operands operands{a.data, b.data, c.data, c.data};
  operands.alpha = scalar_of(alpha, problem.d.dtype, "alpha");
  operands.beta = scalar_of(beta, problem.d.dtype, "beta");
  problem.m = m;
  problem.n = n;
  problem.k = is_zero(operands.alpha) ? 0 : k;
  problem.has_c = !is_zero(operands.beta);
  if (problem.k == 0) operands.alpha = kOne;  // An empty sum stays 0 even if alpha is infinite.
  problem.complex_factors = operands.alpha.imag != 0 || operands.beta.imag != 0;

  if (!problem.empty()) check_address(c.data, problem.d.dtype, "C");
  if (!problem.empty() && problem.k > 0) {
    check_address(a.data, problem.a.dtype, "A");
    check_address(b.data, problem.b.dtype, "B");
    // No more can be checked: blocks of one larger matrix rightly lie between each other's rows.
    if (c.data == a.data || c.data == b.data) refuse("C must not overlap A or B");
  }

  // The kernels store rows best, and a column-major C is the row-major C' = op(B)' * op(A)'.
  if (order == Order::column_major) return {problem.transposed(), operands.transposed()};
  return {problem, operands};
}

mygemm::Options planner_options(const Options& options) {
  mygemm::Options result;
  result.precision = precision_of(options.precision);
  result.kernel = options.kernel;
  return result;
}

void refuse(const std::string& reason) {
  throw std::invalid_argument("mygemm::blas::gemm: " + reason);
}

}  // namespace mygemm::blas
