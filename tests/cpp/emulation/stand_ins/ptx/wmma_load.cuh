// Stands in for ptx/wmma_load.cuh.
#pragma once

#include "mma.h"

namespace mygemm::ptx {

template <class Fragment, class Element>
void wmma_load_shared(Fragment& to, const Element* matrix, int pitch) {
  nvcuda::wmma::load_matrix_sync(to, matrix, pitch);
}

}  // namespace mygemm::ptx
