// The element types that a product can have.
#pragma once

#include <cstdint>
#include <string_view>

namespace mygemm {

// clang-format off
enum class DType : std::uint8_t {
  f16, bf16, f32, f64, c64, c128, i8, u8, i16, i32, i64, e4m3, e5m2
};
// clang-format on

/// Those of a plain product. The 8-bit floats are operands of scaled products only.
inline constexpr DType kAllDTypes[] = {DType::f16, DType::bf16, DType::f32, DType::f64,
                                       DType::c64, DType::c128, DType::i8,  DType::u8,
                                       DType::i16, DType::i32,  DType::i64};

namespace detail {

struct DTypeRow {
  std::string_view name;
  int bytes;
  DType accumulator;
};

// In the order of the enumeration.
inline constexpr DTypeRow kDTypeRows[] = {
    {"float16", 2, DType::f32},     {"bfloat16", 2, DType::f32},  {"float32", 4, DType::f32},
    {"float64", 8, DType::f64},     {"complex64", 8, DType::c64}, {"complex128", 16, DType::c128},
    {"int8", 1, DType::i32},        {"uint8", 1, DType::i32},     {"int16", 2, DType::i32},
    {"int32", 4, DType::i32},       {"int64", 8, DType::i64},     {"float8_e4m3fn", 1, DType::f32},
    {"float8_e5m2", 1, DType::f32},
};

constexpr const DTypeRow& row_of(DType dtype) { return kDTypeRows[static_cast<int>(dtype)]; }

}  // namespace detail

constexpr std::string_view name_of(DType dtype) { return detail::row_of(dtype).name; }
constexpr int size_of(DType dtype) { return detail::row_of(dtype).bytes; }

/// The type in which products of `dtype` are summed, partial sums included.
constexpr DType accumulator_of(DType dtype) { return detail::row_of(dtype).accumulator; }

constexpr bool is_16_bit_float(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
constexpr bool is_complex(DType dtype) { return dtype == DType::c64 || dtype == DType::c128; }
constexpr bool is_integer(DType dtype) { return dtype >= DType::i8 && dtype <= DType::i64; }
constexpr bool is_8_bit_float(DType dtype) { return dtype == DType::e4m3 || dtype == DType::e5m2; }

}  // namespace mygemm
