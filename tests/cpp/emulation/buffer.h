// Operands for emulated kernels, in the layouts that tend to break them.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>

#include "core/math.h"
#include "core/problem.h"

namespace mygemm::emulation {

enum class Order : std::uint8_t { row_major, col_major };

/// How a matrix lies in its buffer, which ends with its last element and has NaNs in every gap.
enum class Spacing : std::uint8_t {
  aligned,    ///< Rows, or columns, start at multiples of 16 bytes.
  odd_pitch,  ///< Only the first does.
  in_words,   ///< The others start at multiples of 4 bytes, or of one larger element.
  one_apart,  ///< A gap of one element follows each but the last, as in a kernel's own padding.
  shifted,    ///< All start one element past a multiple of 16 bytes.
  strided,    ///< Neither stride is 1.
  repeated,   ///< All are the same one, in every entry.
};

inline constexpr Order kOrders[] = {Order::row_major, Order::col_major};
inline constexpr Spacing kSpacings[] = {Spacing::aligned, Spacing::odd_pitch, Spacing::one_apart,
                                        Spacing::shifted, Spacing::strided,   Spacing::repeated};

struct Placement {
  Order order = Order::row_major;
  Spacing spacing = Spacing::aligned;
};

/// A batch of matrices in a heap block of just their size, so AddressSanitizer sees any overrun.
class Buffer {
 public:
  Buffer(DType dtype, std::int64_t batch, std::int64_t rows, std::int64_t cols, Placement placement)
      : matrix_{dtype, {}, placement.spacing != Spacing::shifted} {
    const bool by_rows = placement.order == Order::row_major;
    const std::int64_t step = placement.spacing == Spacing::strided ? 2 : 1;
    std::int64_t pitch = round_up((by_rows ? cols : rows) * step + 1, kVectorBytes);
    if (placement.spacing == Spacing::odd_pitch) pitch += 1;
    if (placement.spacing == Spacing::in_words) pitch += larger(4 / size_of(dtype), 1);
    if (placement.spacing == Spacing::one_apart) pitch = (by_rows ? cols : rows) + 1;
    if (placement.spacing == Spacing::repeated) pitch = 0;
    const Strides strides{pitch * (by_rows ? rows : cols), pitch, step};
    matrix_.strides = by_rows ? strides : strides.transposed();

    shift_ = matrix_.aligned ? 0 : size_of(dtype);
    const bool empty = rows == 0 || cols == 0;
    const std::int64_t count =
        empty ? 0 : matrix_.strides.offset(batch - 1, rows - 1, cols - 1) + 1;
    size_ = shift_ + count * size_of(dtype);
    bytes_.reset(new unsigned char[size_]);
    std::memset(bytes_.get(), 0xff, size_);
  }

  const Matrix& matrix() const { return matrix_; }
  void* data() const { return bytes_.get() + shift_; }

  template <class T>
  T& at(std::int64_t entry, std::int64_t row, std::int64_t col) const {
    return static_cast<T*>(data())[matrix_.strides.offset(entry, row, col)];
  }

  /// The index of the first element that differs, or -1.
  std::int64_t first_difference(const Buffer& other) const {
    for (std::int64_t i = 0; i < size_; ++i) {
      if (bytes_[i] != other.bytes_[i]) return (i - shift_) / size_of(matrix_.dtype);
    }
    return -1;
  }

 private:
  Matrix matrix_;
  std::int64_t shift_;
  std::int64_t size_;
  std::unique_ptr<unsigned char[]> bytes_;
};

}  // namespace mygemm::emulation
