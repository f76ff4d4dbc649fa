// Loads whose results the next instructions do not touch. After a plain conditional load the
// compiler widens or selects at once, which waits for memory.
#pragma once

#include <cstdint>

#include "core/macros.h"

namespace mygemm::ptx {

/// kBytes of global memory, aligned to that, or zeros if they are not `wanted`. Two bytes fill the
/// lower half of a word.
template <int kBytes>
MYGEMM_DEVICE void load_if(bool wanted, std::uint32_t* words, const void* address) {
#pragma unroll
  for (int i = 0; i < (kBytes + 3) / 4; ++i) words[i] = 0;
  const int flag = wanted;
  if constexpr (kBytes == 2) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.u16 %0, [%1]; }"
                 : "+r"(words[0])
                 : "l"(address), "r"(flag));
  } else if constexpr (kBytes == 4) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.b32 %0, [%1]; }"
                 : "+r"(words[0])
                 : "l"(address), "r"(flag));
  } else if constexpr (kBytes == 8) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global.v2.b32 {%0, %1}, [%2]; }"
                 : "+r"(words[0]), "+r"(words[1])
                 : "l"(address), "r"(flag));
  } else {
    static_assert(kBytes == 16);
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.b32 {%0, %1, %2, %3}, [%4]; }"
        : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
        : "l"(address), "r"(flag));
  }
}

}  // namespace mygemm::ptx
