// Block scales: where a product finds them, and how values get theirs.
#pragma once

#include <cuda_fp8.h>

#include <cstdint>

#include "core/math.h"
#include "core/problem.h"
#include "kernels/common/numeric.cuh"

namespace mygemm {

/// Those of one operand.
struct BlockScales {
  const float* values;  ///< Null if it has none.
  Strides strides;
  int line_shift;

  static BlockScales of(Scale scale, const float* values, const Strides& strides) {
    static_assert(kScaleBlock == 1 << 7);
    return {is_in_blocks(scale) ? values : nullptr, strides, scale == Scale::square_blocks ? 7 : 0};
  }

  /// `block` counts along K.
  MYGEMM_DEVICE const float* at(int entry, int line, int block) const {
    return values + strides.offset(entry, line >> line_shift, block);
  }
};

/// The largest magnitude in a block, as its bits. Unlike fmaxf, their order keeps a NaN.
using Peak = std::uint32_t;

MYGEMM_DEVICE Peak peak_of(float value) { return __float_as_uint(value) & 0x7FFFFFFF; }

/// Turns a block's values into e4m3, as Fp8Copy defines it.
class Quantizer {
 public:
  MYGEMM_DEVICE explicit Quantizer(Peak peak) : scale_(scale_for(peak)), inverse_(1 / scale_) {}

  MYGEMM_DEVICE float scale() const { return scale_; }

  /// The first is the low byte.
  MYGEMM_DEVICE std::uint16_t operator()(float first, float second) const {
    return __nv_cvt_float2_to_fp8x2({first * inverse_, second * inverse_}, __NV_SATFINITE,
                                    __NV_E4M3);
  }

 private:
  /// It is at least normal, so that its inverse is finite.
  static MYGEMM_DEVICE float scale_for(Peak peak) {
    const float scale = __uint_as_float(peak) * (1.0F / 448);
    return scale < 0x1p-126F ? 0x1p-126F : scale;
  }

  float scale_;
  float inverse_;
};

}  // namespace mygemm
