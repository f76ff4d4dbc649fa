// The compute capability that device code is being compiled for.
#pragma once

namespace mygemm::ptx {

/// Device::code_capability as a kernel sees it. Host code must not read it.
#ifdef __CUDA_ARCH__
inline constexpr int kCodeCapability = __CUDA_ARCH__ / 10;
#else
inline constexpr int kCodeCapability = 0;
#endif

}  // namespace mygemm::ptx
