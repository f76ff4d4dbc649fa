// A GPU for tests: runs a grid on the CPU, one block after the other, with a fiber for each thread.
//
// A fiber runs until it has to wait for others, so a run is quick and always the same. To
// ThreadSanitizer each fiber is a thread, and only the barriers below order them: it reports a race
// whether or not this schedule happens to lose it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace mygemm::emulation {

inline constexpr int kLanes = 32;

struct Shape {
  unsigned blocks;
  unsigned threads;
  std::size_t shared_bytes;
};

/// Calls `kernel(arguments)` in every thread. Aborts if threads wait for each other in vain.
void run_grid(const Shape& shape, void (*kernel)(const void*), const void* arguments);

/// Reports a misuse of the machine and aborts.
[[noreturn]] void fail(const char* reason);

// The rest is for the threads of a running grid.

const Shape& shape();
unsigned block_index();
unsigned thread_index();
inline int lane() { return static_cast<int>(thread_index() % kLanes); }

/// A heap block of exactly Shape::shared_bytes, which every block finds full of NaNs.
void* shared_memory();

void sync_block();
void sync_warp();

/// What one lane shows to its warp.
struct alignas(16) Message {
  unsigned char bytes[64];
};

/// Waits for the warp and returns its 32 messages, valid until the next exchange. As with a shuffle
/// on a GPU, this orders no access to memory.
const Message* exchange(const Message& mine);

}  // namespace mygemm::emulation
