// Stands in for the keywords and built-in functions of CUDA C++. As nvcc does with the real one,
// the build includes it ahead of every file.
#pragma once

#include <cstdint>
#include <cstring>

#include "cuda_runtime_api.h"
#include "machine.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static  // Blocks run one at a time.

namespace mygemm::emulation {

struct Index {
  unsigned x;
};

/// Shows `value` to the warp; `of_lane` picks from what all lanes showed.
template <class T>
class Exchanged {
 public:
  explicit Exchanged(const T& value) {
    static_assert(sizeof(T) <= sizeof(Message));
    Message mine;
    *reinterpret_cast<T*>(mine.bytes) = value;
    messages_ = exchange(mine);
  }

  const T& of_lane(int lane) const { return *reinterpret_cast<const T*>(messages_[lane].bytes); }

 private:
  const Message* messages_;
};

inline void require_aligned(const void* address, std::uintptr_t bytes) {
  if (reinterpret_cast<std::uintptr_t>(address) % bytes != 0) fail("misaligned address");
}

}  // namespace mygemm::emulation

#define threadIdx (::mygemm::emulation::Index{::mygemm::emulation::thread_index()})
#define blockIdx (::mygemm::emulation::Index{::mygemm::emulation::block_index()})
#define blockDim (::mygemm::emulation::Index{::mygemm::emulation::shape().threads})
#define gridDim (::mygemm::emulation::Index{::mygemm::emulation::shape().blocks})

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

inline void __syncthreads() { mygemm::emulation::sync_block(); }

inline void __syncwarp() { mygemm::emulation::sync_warp(); }
inline void __trap() { mygemm::emulation::fail("trap"); }

/// For whole warps only.
template <class T>
T __shfl_sync(unsigned /*lanes*/, T value, int lane) {
  return mygemm::emulation::Exchanged<T>(value).of_lane(lane);
}

template <class T>
T __shfl_xor_sync(unsigned /*lanes*/, T value, int mask) {
  return mygemm::emulation::Exchanged<T>(value).of_lane(mygemm::emulation::lane() ^ mask);
}

template <class T>
T __shfl_up_sync(unsigned /*lanes*/, T value, int distance) {
  const int lane = mygemm::emulation::lane();
  return mygemm::emulation::Exchanged<T>(value).of_lane(lane < distance ? lane : lane - distance);
}

inline unsigned __match_any_sync(unsigned /*lanes*/, int value) {
  const mygemm::emulation::Exchanged<int> all(value);
  unsigned peers = 0;
  for (int lane = 0; lane < 32; ++lane) peers |= unsigned{all.of_lane(lane) == value} << lane;
  return peers;
}

inline unsigned __ballot_sync(unsigned lanes, bool predicate) {
  const unsigned alike = __match_any_sync(lanes, predicate ? 1 : 0);
  return predicate ? alike : ~alike;
}

inline bool __any_sync(unsigned lanes, bool predicate) {
  return __ballot_sync(lanes, predicate) != 0;
}

inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

// NOLINTNEXTLINE(readability-non-const-parameter)
inline int atomicAdd(int* sum, int value) {
  return __atomic_fetch_add(sum, value, __ATOMIC_RELAXED);
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return static_cast<unsigned>((std::uint64_t{high} << 32 | low) >> shift % 32);
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
