#pragma once

#include <cmath>

namespace mygemm::ptx {

inline float approximate_exp2(float x) { return std::exp2(x); }
inline float approximate_reciprocal(float x) { return 1 / x; }

}  // namespace mygemm::ptx
