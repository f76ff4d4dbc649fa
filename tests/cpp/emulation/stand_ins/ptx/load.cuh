// Stands in for ptx/load.cuh.
#pragma once

#include <cstdint>
#include <cstring>

#include "machine.h"

namespace mygemm::ptx {

template <int kBytes>
void load_if(bool wanted, std::uint32_t* words, const void* address) {
  std::memset(words, 0, kBytes < 4 ? 4 : kBytes);
  if (!wanted) return;
  if (reinterpret_cast<std::uintptr_t>(address) % kBytes != 0) emulation::fail("misaligned load");
  std::memcpy(words, address, kBytes);
}

}  // namespace mygemm::ptx
