// One call's scratch memory, from PyTorch's caching allocator. Defined under MYGEMM_WITH_CUDA only.
#pragma once

#include <c10/core/Allocator.h>

#include "runtime/gemm.h"

namespace mygemm::binding {

/// The allocator reuses a freed block only on the stream that it was taken for, and takes it from
/// the graph's own pool during a capture. So the block may go back before the kernels run.
class CachedScratch final : public runtime::ScratchAllocator {
 public:
  CachedScratch(int device, cudaStream_t stream) : device_(device), stream_(stream) {}

  std::int64_t at_hand() const override;
  void* allocate(std::size_t bytes) override;

 private:
  int device_;
  cudaStream_t stream_;
  c10::DataPtr block_;
};

}  // namespace mygemm::binding
