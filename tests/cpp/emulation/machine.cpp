// Built without sanitizers, so that the scheduler's own state is no race to them.
#include "machine.h"

#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

// Null unless ThreadSanitizer is linked.
extern "C" {
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
[[gnu::weak]] void __tsan_acquire(void* address);
[[gnu::weak]] void __tsan_release(void* address);
}

namespace mygemm::emulation {
namespace {

constexpr unsigned kMaxThreads = 1024;
constexpr std::size_t kStackBytes = 128 * 1024;
constexpr std::size_t kSharedAlignment = 1024;

struct Barrier {
  unsigned members;
  unsigned arrived;
  unsigned round;
  // Where ThreadSanitizer keeps each round's clock. With one, a thread that ran ahead into the next
  // round would seem to come before those still leaving this one.
  std::uint64_t clocks[2];
};

struct Warp {
  Barrier sync;
  Barrier meeting;
  Message messages[2][kLanes];
};

struct Fiber {
  void* registers[5];  // For __builtin_setjmp.
  void* sanitizer_state;
  bool started;
  bool done;
  const Barrier* awaited;
  unsigned awaited_round;
};

// Plain arrays: a library container could link to a copy of its code that is instrumented.
struct Machine {
  Shape shape;
  void (*kernel)(const void*);
  const void* arguments;
  void* shared;
  unsigned block;
  unsigned thread;
  std::uint64_t start_clock;
  std::uint64_t end_clock;
  Barrier block_barrier;
  Warp warps[kMaxThreads / kLanes];
  Fiber fibers[kMaxThreads];
  Fiber scheduler;
} machine;

void acquire(std::uint64_t& clock) {
  if (__tsan_acquire != nullptr) __tsan_acquire(&clock);
}

void release(std::uint64_t& clock) {
  if (__tsan_release != nullptr) __tsan_release(&clock);
}

void fiber_main();

[[gnu::noinline]] void jump_to(Fiber& fiber) {
  constexpr unsigned kWithoutOrdering = 1;
  static ucontext_t first_context;
  if (!fiber.started) {
    getcontext(&first_context);
    first_context.uc_stack.ss_sp = std::malloc(kStackBytes);  // Fibers serve every later grid too.
    first_context.uc_stack.ss_size = kStackBytes;
    makecontext(&first_context, fiber_main, 0);
    if (__tsan_create_fiber != nullptr) fiber.sanitizer_state = __tsan_create_fiber(0);
  }
  if (__tsan_switch_to_fiber != nullptr) {
    __tsan_switch_to_fiber(fiber.sanitizer_state, kWithoutOrdering);
  }
  // swapcontext would make two system calls, for every lane of every ldmatrix and mma.
  if (fiber.started) __builtin_longjmp(fiber.registers, 1);
  fiber.started = true;
  setcontext(&first_context);
}

[[gnu::noinline]] void switch_fiber(Fiber& from, Fiber& to) {
  if (__builtin_setjmp(from.registers) == 0) jump_to(to);
}

void yield() { switch_fiber(machine.fibers[machine.thread], machine.scheduler); }

Warp& this_warp() { return machine.warps[machine.thread / kLanes]; }

void open_if_full(Barrier& barrier) {
  if (barrier.arrived != barrier.members) return;
  barrier.arrived = 0;
  ++barrier.round;
}

void wait_at(Barrier& barrier) {
  Fiber& fiber = machine.fibers[machine.thread];
  fiber.awaited = &barrier;
  fiber.awaited_round = barrier.round;
  ++barrier.arrived;
  open_if_full(barrier);
  if (barrier.round == fiber.awaited_round) yield();
  fiber.awaited = nullptr;
}

void synchronise(Barrier& barrier) {
  std::uint64_t& clock = barrier.clocks[barrier.round % 2];
  release(clock);
  wait_at(barrier);
  acquire(clock);
}

/// Threads that have exited are not waited for.
void leave(Barrier& barrier) {
  --barrier.members;
  open_if_full(barrier);
}

void fiber_main() {
  for (;;) {
    acquire(machine.start_clock);
    machine.kernel(machine.arguments);
    release(machine.end_clock);
    leave(machine.block_barrier);
    leave(this_warp().sync);
    leave(this_warp().meeting);
    machine.fibers[machine.thread].done = true;
    yield();
  }
}

/// Runs a warp until all its lanes have exited or wait for another. Returns whether any lane moved.
bool run_warp(unsigned first) {
  bool moved = false;
  for (bool moving = true; moving; moved |= moving) {
    moving = false;
    for (unsigned thread = first; thread < first + kLanes; ++thread) {
      Fiber& fiber = machine.fibers[thread];
      const bool waits = fiber.awaited != nullptr && fiber.awaited->round == fiber.awaited_round;
      if (fiber.done || waits) continue;
      machine.thread = thread;
      switch_fiber(machine.scheduler, fiber);
      moving = true;
    }
  }
  return moved;
}

void run_block() {
  const unsigned threads = machine.shape.threads;
  std::memset(machine.shared, 0xff, machine.shape.shared_bytes);
  machine.block_barrier.members = threads;
  for (unsigned thread = 0; thread < threads; ++thread) {
    machine.fibers[thread].done = false;
    machine.warps[thread / kLanes].sync.members = kLanes;
    machine.warps[thread / kLanes].meeting.members = kLanes;
  }
  release(machine.start_clock);
  while (machine.block_barrier.members > 0) {
    bool moved = false;
    for (unsigned first = 0; first < threads; first += kLanes) moved |= run_warp(first);
    if (!moved) fail("deadlock: threads wait at different barriers");
  }
  acquire(machine.end_clock);
}

}  // namespace

void run_grid(const Shape& shape, void (*kernel)(const void*), const void* arguments) {
  if (shape.blocks == 0 || shape.threads == 0) fail("empty grid");
  if (shape.threads > kMaxThreads || shape.threads % kLanes != 0) fail("bad block size");
  machine.shape = shape;
  machine.kernel = kernel;
  machine.arguments = arguments;
  machine.scheduler.started = true;
  if (__tsan_get_current_fiber != nullptr) {
    machine.scheduler.sanitizer_state = __tsan_get_current_fiber();
  }
  if (posix_memalign(&machine.shared, kSharedAlignment, shape.shared_bytes) != 0) fail("no memory");
  for (machine.block = 0; machine.block < shape.blocks; ++machine.block) run_block();
  std::free(machine.shared);
}

void fail(const char* reason) {
  std::fprintf(stderr, "block %u, thread %u: %s\n", machine.block, machine.thread, reason);
  std::abort();
}

const Shape& shape() { return machine.shape; }
unsigned block_index() { return machine.block; }
unsigned thread_index() { return machine.thread; }
void* shared_memory() { return machine.shared; }
void sync_block() { synchronise(machine.block_barrier); }
void sync_warp() { synchronise(this_warp().sync); }

const Message* exchange(const Message& mine) {
  Warp& warp = this_warp();
  // A lane can be one exchange ahead of the slowest, but not two.
  Message* const messages = warp.messages[warp.meeting.round % 2];
  messages[lane()] = mine;
  wait_at(warp.meeting);
  return messages;
}

}  // namespace mygemm::emulation
