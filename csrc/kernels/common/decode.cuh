// Turns a quantised weight's bits into 16-bit floats, two to a register. Every kernel uses these
// policies, and so multiplies exactly the values that core/quantized.h defines.
//
// A policy is made for 32 of one row's k: from its word of scales, and from which 32 of the 128
// they are. Called with a word of data and i, it returns that word's pair i. Unless
// void, its Quick gives the same values in fewer instructions, for the scales that it `takes`.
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

/// In both halves.
template <class Element>
MYGEMM_HOST_DEVICE constexpr std::uint32_t power_of_two(int log) {
  return (std::is_same_v<Element, __half> ? (15 + log) << 10 : (127 + log) << 7) * kBothHalves;
}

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

/// A small integer in the low bits of each half, as a multiple of 2^kUnitLog. It is exact, as is
/// taking away a zero point, which leaves one rounding for the scale.
///
/// The bits are the last of a float that makes them worth 1, from kShift on. bfloat16 has room for
/// only 7 there. Eight it takes as they are: they count 2^-133, through the subnormals and beyond.
/// The scale then makes up the unit, which needs it to be under 2^120.
template <class Element, int kBits, int kShift = 0>
struct Integer {
  static constexpr bool kIsFloat16 = std::is_same_v<Element, __half>;
  static constexpr bool kIsTiny = !kIsFloat16 && kBits + kShift > 7;
  static constexpr int kBaseLog = kIsFloat16 ? 10 : 7;
  static constexpr int kUnitLog = kIsTiny ? kShift - 6 : 0;
  static constexpr std::uint32_t kBase = kIsTiny ? 0 : power_of_two<Element>(kBaseLog);

  std::uint32_t shift;
  std::uint32_t scale;

  Integer() = default;
  MYGEMM_DEVICE Integer(std::uint32_t zeros, std::uint32_t scales) {
    constexpr std::uint32_t kBased = kIsTiny ? 0 : power_of_two<Element>(kBaseLog - kShift);
    shift = fma_pairs<Element>(zeros, power_of_two<Element>(kUnitLog) | kMinusZeros,
                               kBased | kMinusZeros);
    scale = kIsTiny ? fma_pairs<Element>(scales, power_of_two<Element>(-kUnitLog)) : scales;
  }

  /// (integer - zero) * scale + offset, of bits that have been joined with kBase.
  MYGEMM_DEVICE std::uint32_t operator()(std::uint32_t based,
                                         std::uint32_t offset = kMinusZeros) const {
    constexpr std::uint32_t kFactor = power_of_two<Element>(kIsTiny ? 127 : -kShift);
    return fma_pairs<Element>(fma_pairs<Element>(based, kFactor, shift), scale, offset);
  }
};

/// Both nibbles of a byte are read where they lie, which saves two of a word's three shifts.
template <class Element>
class Int4 {
 public:
  using Quick = void;

  Int4() = default;
  MYGEMM_DEVICE Int4(WeightFormat format, std::uint32_t scales, int /*quarter*/) {
    const bool has_offset = format == WeightFormat::int4_offset;
    const std::uint32_t second = __byte_perm(scales, 0, 0x3232);
    const std::uint32_t zeros = has_offset ? power_of_two<Element>(3) : second;
    low_ = {zeros, __byte_perm(scales, 0, 0x1010)};
    high_ = {zeros, low_.scale};
    offset_ = has_offset ? second : kMinusZeros;
  }

  MYGEMM_DEVICE std::uint32_t operator()(std::uint32_t word, int i) const {
    const std::uint32_t bytes = word >> i / 2 * 8;
    return i % 2 == 0 ? low_(ptx::mask_and_set<0x0F * kBothHalves, Low::kBase>(bytes), offset_)
                      : high_(ptx::mask_and_set<0xF0 * kBothHalves, High::kBase>(bytes), offset_);
  }

 private:
  using Low = Integer<Element, 4>;
  using High = Integer<Element, 4, 4>;
  Low low_;
  High high_;
  std::uint32_t offset_;
};

/// A code's bits are moved into a bfloat16, which is then 2^-126 of its value. Only bfloat16 has
/// the range for the scale, so float16 goes by way of it. A scale of at most 1 can take in the
/// 2^126.
template <class Element, bool kIsQuick = false>
class Mxfp4 {
 public:
  using Quick = Mxfp4<Element, true>;
  static MYGEMM_DEVICE bool takes(std::uint32_t scales) { return (scales & 0x80808080) == 0; }

  Mxfp4() = default;
  MYGEMM_DEVICE Mxfp4(WeightFormat /*format*/, std::uint32_t scales, int quarter) {
    const std::uint32_t exponents = __byte_perm(scales, 0, 0x4040 + 0x0101 * quarter);
    // The first bit of the fraction makes 2^-127 of 0, and NaN of 255.
    const bool is_edge = (exponents & 0xFF) - 1 >= 254;
    scale_ = (exponents << 7) + (kIsQuick ? 126 << 7 : is_edge ? 0x40 : 0) * kBothHalves;
  }

  MYGEMM_DEVICE std::uint32_t operator()(std::uint32_t word, int i) const {
    // The product makes two copies of the code: one for its sign, and one for the rest.
    const int shift = i % 2 * 4;
    std::uint32_t pair =
        (word >> i / 2 * 8 & 0xF * kBothHalves << shift) * (0x1040 >> shift) & 0x81C0 * kBothHalves;
    if (!kIsQuick) pair = fma_pairs<Bf16>(pair, power_of_two<Bf16>(126));
    pair = fma_pairs<Bf16>(pair, scale_);
    if constexpr (std::is_same_v<Element, Bf16>) return pair;
    return round_pair<Element>(widen<float, Bf16>(pair), widen<float, Bf16>(pair >> 16));
  }

 private:
  using Bf16 = __nv_bfloat16;
  std::uint32_t scale_;
};

/// For a scale that Element holds, as most are.
template <class Element>
class QuickInt8 {
 public:
  MYGEMM_DEVICE QuickInt8(WeightFormat /*format*/, std::uint32_t scales, int /*quarter*/)
      : integer_(power_of_two<Element>(7),
                 round_pair<Element>(widen<float, float>(scales), widen<float, float>(scales))) {}

  MYGEMM_DEVICE std::uint32_t operator()(std::uint32_t word, int i) const {
    return integer_(
        __byte_perm(word ^ 0x80808080, Integer<Element, 8>::kBase, 0x5150 + 0x0202 * i));
  }

 private:
  Integer<Element, 8> integer_;
};

/// As an Integer, in float32: the unit that converts integers could not keep up with memory.
template <class Element>
class Int8 {
 public:
  using Quick = QuickInt8<Element>;
  static MYGEMM_DEVICE bool takes(std::uint32_t scales) {
    const float scale = widen<float, float>(scales);
    return widen<float, Element>(round_pair<Element>(scale, scale)) == scale &&
           ::fabsf(scale) < 0x1p120F;
  }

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
  using Quick = void;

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
