// Stores whose width the compiler cannot change. It splits a plain one of two words when it can
// share one half with another branch, and L2 then takes each sector in two parts.
#pragma once

#include <cstdint>

#include "core/macros.h"
#include "ptx/reuse.h"

namespace mygemm::ptx {

/// To an 8-byte aligned global address.
template <Reuse kReuse = Reuse::often, class Word>
MYGEMM_DEVICE void store_pair(Word* address, Word first, Word second) {
  static_assert(sizeof(Word) == 4);
  const auto low = reinterpret_cast<const std::uint32_t&>(first);
  const auto high = reinterpret_cast<const std::uint32_t&>(second);
  if constexpr (kReuse == Reuse::once) {
    asm volatile("st.global.cs.v2.b32 [%0], {%1, %2};"
                 :
                 : "l"(address), "r"(low), "r"(high)
                 : "memory");
  } else {
    asm volatile("st.global.v2.b32 [%0], {%1, %2};"
                 :
                 : "l"(address), "r"(low), "r"(high)
                 : "memory");
  }
}

}  // namespace mygemm::ptx
