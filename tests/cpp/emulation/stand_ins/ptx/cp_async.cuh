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
  void* destination;
  uint4 value;
  int size;
  int group;
};

struct CopyQueue {
  std::deque<PendingCopy> copies;
  int open_group = 0;
};

inline CopyQueue copy_queues[1024];

inline CopyQueue& copy_queue() { return copy_queues[emulation::thread_index()]; }

/// Writes `size` bytes: `bytes` from global memory, and then zeros.
inline void start_copy(void* shared, const void* global, int size, int bytes) {
  emulation::require_aligned(shared, size);
  emulation::require_aligned(global, size);
  if (bytes < 0 || bytes > size) emulation::fail("cp.async of a bad size");
  uint4 value = {};
  if (bytes > 0) std::memcpy(&value, global, bytes);
  if (__CUDA_ARCH__ < 800) {
    std::memcpy(shared, &value, size);
  } else {
    std::memset(shared, 0xff, size);
    copy_queue().copies.push_back({shared, value, size, copy_queue().open_group});
  }
}

}  // namespace detail

inline void cp_async_16(void* shared, const void* global, int bytes = 16) {
  detail::start_copy(shared, global, 16, bytes);
}

template <class Word>
void cp_async_word(Word* shared, const void* global, int bytes) {
  if (__CUDA_ARCH__ < 800) emulation::fail("this GPU lacks the instruction");
  detail::start_copy(shared, global, sizeof(Word), bytes);
}

template <class Word>
void cp_async_word_if(bool wanted, Word* shared, const void* global) {
  if (wanted) cp_async_word(shared, global, sizeof(Word));
}

inline void cp_async_16_if(bool wanted, void* shared, const void* global) {
  if (wanted) cp_async_16(shared, global);
}

template <class Element>
void advance(Element*& source, std::int64_t elements) {
  source += elements;
}

inline void cp_async_commit() { ++detail::copy_queue().open_group; }

/// A copy that is never waited for lands in a later block, or in freed memory, and is noticed
/// there.
template <int kPending>
void cp_async_wait() {
  auto& [copies, open_group] = detail::copy_queue();
  for (; !copies.empty() && copies.front().group < open_group - kPending; copies.pop_front()) {
    std::memcpy(copies.front().destination, &copies.front().value, copies.front().size);
  }
}

}  // namespace mygemm::ptx
