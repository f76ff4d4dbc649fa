// The block's dynamic shared memory, and its addresses in the form that instructions take.
#pragma once

#include <cstdint>

#include "core/macros.h"

namespace mygemm::ptx {

/// Aligned to 1024 bytes, the period of the widest swizzle.
template <class Storage>
MYGEMM_DEVICE Storage& shared_storage() {
  extern __shared__ __align__(1024) unsigned char dynamic_shared_bytes[];
  return *reinterpret_cast<Storage*>(dynamic_shared_bytes);
}

MYGEMM_DEVICE std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

}  // namespace mygemm::ptx
