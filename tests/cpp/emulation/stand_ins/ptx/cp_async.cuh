// Stands in for ptx/cp_async.cuh, with the worst timing that a GPU may have: a copy spoils its
// destination as soon as it starts, and delivers only when a wait forces it to.
#pragma once

#include <cstdint>
#include <cstring>
#include <deque>

#include "cuda_runtime.h"

namespace mygemm::ptx {
namespace detail {

struct PendingCopy {
  uint4* destination;
  uint4 value;
  int group;
};

struct CopyQueue {
  std::deque<PendingCopy> copies;
  int open_group = 0;
};

inline CopyQueue copy_queues[1024];

inline CopyQueue& copy_queue() { return copy_queues[emulation::thread_index()]; }

}  // namespace detail

inline void cp_async_16(void* shared, const void* global, int bytes = 16) {
  emulation::require_aligned(shared, 16);
  emulation::require_aligned(global, 16);
  if (bytes < 0 || bytes > 16) emulation::fail("cp.async of a bad size");
  uint4 value = {};
  std::memcpy(&value, global, bytes);
  auto* const destination = static_cast<uint4*>(shared);
  if (__CUDA_ARCH__ < 800) {
    *destination = value;
  } else {
    *destination = {~0U, ~0U, ~0U, ~0U};
    detail::copy_queue().copies.push_back({destination, value, detail::copy_queue().open_group});
  }
}

inline void cp_async_16_if(bool wanted, void* shared, const void* global) {
  if (wanted) cp_async_16(shared, global);
}

template <class Element>
void advance(const Element*& source, std::int64_t elements) {
  source += elements;
}

inline void cp_async_commit() { ++detail::copy_queue().open_group; }

/// A copy that is never waited for lands in a later block, or in freed memory, and is noticed
/// there.
template <int kPending>
void cp_async_wait() {
  auto& [copies, open_group] = detail::copy_queue();
  for (; !copies.empty() && copies.front().group < open_group - kPending; copies.pop_front()) {
    *copies.front().destination = copies.front().value;
  }
}

}  // namespace mygemm::ptx
