// Turns a quantised weight's bits into 16-bit floats, two to a register. Every kernel uses these
// policies, and so multiplies exactly the values that core/quantized.h defines.
//
// A policy is made for 32 of one row's k: from its word of scales, and from which 32 of the 128
// they are. Called with a word of data and i, it returns that word's pair i.
#pragma once

#include <cuda_fp8.h>

#include <cstdint>
#include <type_traits>

#include "core/quantized.h"
#include "kernels/common/numeric.cuh"
#include "ptx/capability.cuh"
#include "ptx/packed.cuh"

namespace mygemm::decode {

inline constexpr std::uint32_t kBothHalves = 0x00010001;
inline constexpr std::uint32_t kMinusZeros = 0x8000 * kBothHalves;

/// a * b + c in each half.
template <class Element>
MYGEMM_DEVICE std::uint32_t fma_pairs(std::uint32_t a, std::uint32_t b,
                                      std::uint32_t c = kMinusZeros) {
  if constexpr (std::is_same_v<Element, __half> || ptx::kCodeCapability >= 80) {
    return ptx::fma_pairs<std::is_same_v<Element, __half>>(a, b, c);
  } else {
    const auto half = [&](int shift) {
      return ::fmaf(widen<float, Element>(a >> shift), widen<float, Element>(b >> shift),
                    widen<float, Element>(c >> shift));
    };
    return round_pair<Element>(half(0), half(16));
  }
}

/// A nibble is put into the last bits of a float whose last bit is worth 1. Taking away that float
/// and the zero point is exact, which leaves one rounding for the scale.
template <class Element>
class Int4 {
 public:
  Int4() = default;
  MYGEMM_DEVICE Int4(WeightFormat format, std::uint32_t scales, int /*quarter*/) {
    scale_ = __byte_perm(scales, 0, 0x1010);
    const bool has_offset = format == WeightFormat::int4_offset;
    const std::uint32_t second = __byte_perm(scales, 0, 0x3232);
    shift_ =
        fma_pairs<Element>(has_offset ? kEights : second, kOnes | kMinusZeros, kBase | kMinusZeros);
    offset_ = has_offset ? second : kMinusZeros;
  }

  MYGEMM_DEVICE std::uint32_t operator()(std::uint32_t word, int i) const {
    const std::uint32_t based = ptx::mask_and_set<0xF * kBothHalves, kBase>(word >> 4 * i);
    return fma_pairs<Element>(fma_pairs<Element>(based, kOnes, shift_), scale_, offset_);
  }

 private:
  static constexpr bool kIsFloat16 = std::is_same_v<Element, __half>;
  static constexpr std::uint32_t kBase = (kIsFloat16 ? 0x6400 : 0x4300) * kBothHalves;
  static constexpr std::uint32_t kOnes = (kIsFloat16 ? 0x3C00 : 0x3F80) * kBothHalves;
  static constexpr std::uint32_t kEights = (kIsFloat16 ? 0x4800 : 0x4100) * kBothHalves;

  std::uint32_t scale_;
  std::uint32_t shift_;
  std::uint32_t offset_;
};

/// A code's bits are moved into a bfloat16, which is then 2^-126 of its value. Only bfloat16 has
/// the range for the scale, so float16 goes by way of it.
template <class Element>
class Mxfp4 {
 public:
  Mxfp4() = default;
  MYGEMM_DEVICE Mxfp4(WeightFormat /*format*/, std::uint32_t scales, int quarter) {
    const std::uint32_t exponent = scales >> 8 * quarter & 0xFF;
    // The first bit of the fraction makes 2^-127 of 0, and NaN of 255.
    scale_ = (exponent << 7 | (exponent - 1 >= 254 ? 0x40 : 0)) * kBothHalves;
  }

  MYGEMM_DEVICE std::uint32_t operator()(std::uint32_t word, int i) const {
    constexpr std::uint32_t kTwoTo126 = 0x7E80 * kBothHalves;
    // The product makes two copies of the code: one for its sign, and one for the rest.
    const std::uint32_t moved = (word >> 4 * i & 0xF * kBothHalves) * 0x1040 & 0x81C0 * kBothHalves;
    const std::uint32_t pair = fma_pairs<Bf16>(fma_pairs<Bf16>(moved, kTwoTo126), scale_);
    if constexpr (std::is_same_v<Element, Bf16>) return pair;
    return round_pair<Element>(widen<float, Bf16>(pair), widen<float, Bf16>(pair >> 16));
  }

 private:
  using Bf16 = __nv_bfloat16;
  std::uint32_t scale_;
};

/// As Int4, in float32: the unit that converts integers could not keep up with memory.
template <class Element>
class Int8 {
 public:
  Int8() = default;
  MYGEMM_DEVICE Int8(WeightFormat /*format*/, std::uint32_t scales, int /*quarter*/)
      : scale_(widen<float, float>(scales)) {}

  MYGEMM_DEVICE std::uint32_t operator()(std::uint32_t word, int i) const {
    const auto value = [&](int byte) {
      const float based =
          __uint_as_float(__byte_perm(word ^ 0x80808080, 0x4B000000, 0x7440 + byte));
      return (based - (0x1p23F + 128)) * scale_;
    };
    return round_pair<Element>(value(2 * i), value(2 * i + 1));
  }

 private:
  float scale_;
};

template <class Element>
class Fp8 {
 public:
  Fp8() = default;
  MYGEMM_DEVICE Fp8(WeightFormat /*format*/, std::uint32_t scales, int /*quarter*/)
      : scale_(widen<float, float>(scales)) {}

  MYGEMM_DEVICE std::uint32_t operator()(std::uint32_t word, int i) const {
    const __half2 pair =
        __nv_cvt_fp8x2_to_halfraw2(static_cast<std::uint16_t>(word >> 16 * i), __NV_E4M3);
    return round_pair<Element>(__low2float(pair) * scale_, __high2float(pair) * scale_);
  }

 private:
  float scale_;
};

/// Calls `visit` with a policy of the format's type, which has kBits.
template <class Element, int kBits, class Visitor>
MYGEMM_DEVICE void with_policy(WeightFormat format, Visitor visit) {
  if constexpr (kBits == 4) {
    format == WeightFormat::mxfp4 ? visit(Mxfp4<Element>{}) : visit(Int4<Element>{});
  } else {
    format == WeightFormat::int8 ? visit(Int8<Element>{}) : visit(Fp8<Element>{});
  }
}

}  // namespace mygemm::decode
