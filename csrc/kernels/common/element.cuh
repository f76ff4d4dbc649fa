// The element type of a dtype that is known at compile time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>

#include "core/dtype.h"
#include "kernels/common/numeric.cuh"

namespace mygemm {

template <DType kDType>
using ElementOf = std::tuple_element_t<
    static_cast<std::size_t>(kDType),
    std::tuple<__half, __nv_bfloat16, float, double, Complex<float>, Complex<double>, std::int8_t,
               std::uint8_t, std::int16_t, std::int32_t, std::int64_t>>;

}  // namespace mygemm
