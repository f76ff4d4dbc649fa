// Stands in for ptx/shared_memory.cuh.
#pragma once

#include "machine.h"

namespace mygemm::ptx {

template <class Storage>
Storage& shared_storage() {
  return *static_cast<Storage*>(emulation::shared_memory());
}

}  // namespace mygemm::ptx
