// Turns values known at run time into template arguments.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "core/dtype.h"
#include "kernels/common/numeric.cuh"

namespace mygemm {

template <class T>
struct TypeTag {
  using Type = T;
};

/// Calls `visit(TypeTag<Element>{})` with the element type of `dtype`.
template <class Visitor>
void dispatch_dtype(DType dtype, Visitor&& visit) {
  // clang-format off
  switch (dtype) {
    case DType::f16:  return visit(TypeTag<__half>{});
    case DType::bf16: return visit(TypeTag<__nv_bfloat16>{});
    case DType::f32:  return visit(TypeTag<float>{});
    case DType::f64:  return visit(TypeTag<double>{});
    case DType::c64:  return visit(TypeTag<Complex<float>>{});
    case DType::c128: return visit(TypeTag<Complex<double>>{});
    case DType::i8:   return visit(TypeTag<std::int8_t>{});
    case DType::u8:   return visit(TypeTag<std::uint8_t>{});
    case DType::i16:  return visit(TypeTag<std::int16_t>{});
    case DType::i32:  return visit(TypeTag<std::int32_t>{});
    case DType::i64:  return visit(TypeTag<std::int64_t>{});
  }
  // clang-format on
}

namespace detail {

template <class Visitor, int... kIndices>
void dispatch_index(int index, Visitor& visit, std::integer_sequence<int, kIndices...>) {
  ((index == kIndices ? visit(std::integral_constant<int, kIndices>{}) : void()), ...);
}

}  // namespace detail

/// Calls `visit(std::integral_constant<int, index>{})`; instantiates it for each of [0, kCount).
template <int kCount, class Visitor>
void dispatch_index(int index, Visitor&& visit) {
  detail::dispatch_index(index, visit, std::make_integer_sequence<int, kCount>{});
}

}  // namespace mygemm
