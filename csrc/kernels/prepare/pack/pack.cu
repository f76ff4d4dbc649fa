// pack: copies an operand so that its lines are dense and start on 16-byte boundaries.
//
// Dense lines that only need moving are realigned: a thread owns 16-byte chunks of the destination
// and cuts each from the two aligned chunks that it straddles in the source. Anything else is
// gathered: a block owns a 64 x 64 tile, reads it along the source's lines, and writes it from
// shared memory along the destination's.
#include <cstdint>

#include "kernels/common/chunk.cuh"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/launch.h"
#include "kernels/prepare/pack/spec.h"
#include "ptx/dependent_launch.cuh"
#include "ptx/prefetch.cuh"

namespace mygemm::pack {
namespace {

using Element = std::uint16_t;

constexpr int kThreads = 256;
constexpr int kChunkElements = kVectorBytes / sizeof(Element);
constexpr int kChunksPerThread = 4;  // Loads in flight.

/// Sizes are the destination's. It fits in scratch memory, so its indices fit in 32 bits.
struct Job {
  const Element* source;
  const Element* source_end;
  Strides strides;  ///< The source's, by the destination's entry, line and position in the line.
  Element* destination;
  unsigned length;
  unsigned count;
  unsigned entries;
  unsigned pitch;
  unsigned blocks;
  bool transposes;

  MYGEMM_HOST_DEVICE bool realigns() const { return strides.col == 1; }
  MYGEMM_HOST_DEVICE unsigned chunks_per_line() const { return ceil_div(length, kChunkElements); }
  MYGEMM_HOST_DEVICE unsigned chunks() const { return entries * count * chunks_per_line(); }
  MYGEMM_HOST_DEVICE unsigned tiles_across() const { return ceil_div(length, kTileSide); }
  MYGEMM_HOST_DEVICE unsigned tiles_down() const { return ceil_div(count, kTileSide); }
};

struct Arguments {
  Job jobs[2];
};

/// The aligned chunk at `address`, leaving out any part of it that lies outside the operand.
MYGEMM_DEVICE Chunk load_within(const Job& job, const Element* address) {
  if (address >= job.source && address + kChunkElements <= job.source_end) {
    return load_chunk(address);
  }
  Chunk chunk = {};
#pragma unroll
  for (int i = 0; i < kChunkElements; ++i) {
    if (address + i >= job.source && address + i < job.source_end) {
      chunk[i / 2] |= std::uint32_t{address[i]} << (i % 2 * 16);
    }
  }
  return chunk;
}

MYGEMM_DEVICE void realign(const Job& job, unsigned block) {
  const unsigned first_chunk = block * kChunksPerThread * kThreads + threadIdx.x;
  const Element* sources[kChunksPerThread];
  unsigned offsets[kChunksPerThread];
#pragma unroll
  for (int i = 0; i < kChunksPerThread; ++i) {
    // Threads past the end repeat the last chunk's loads, which spares them a branch.
    const unsigned chunk = smaller(first_chunk + i * kThreads, job.chunks() - 1);
    const unsigned line = chunk / job.chunks_per_line();
    const unsigned position = chunk % job.chunks_per_line() * kChunkElements;
    sources[i] = job.source + job.strides.offset(line / job.count, line % job.count, position);
    offsets[i] = line * job.pitch + position;
    ptx::prefetch_to_l2(sources[i]);
  }
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();

  Chunk low[kChunksPerThread];
  Chunk high[kChunksPerThread];
#pragma unroll
  for (int i = 0; i < kChunksPerThread; ++i) {
    const Element* aligned = sources[i] - skew_bytes(sources[i]) / sizeof(Element);
    low[i] = load_within(job, aligned);
    high[i] = load_within(job, aligned + kChunkElements);
  }
#pragma unroll
  for (int i = 0; i < kChunksPerThread; ++i) {
    if (first_chunk + i * kThreads >= job.chunks()) break;
    store_chunk(job.destination + offsets[i],
                shifted_chunk(low[i], high[i], skew_bytes(sources[i])));
  }
}

MYGEMM_DEVICE void gather(const Job& job, unsigned block) {
  // Two elements of padding put a column's neighbours in neighbouring banks.
  constexpr int kPitchWords = kTileSide / 2 + 1;
  __shared__ std::uint32_t tile[kTileSide][kPitchWords];

  const unsigned entry = block / (job.tiles_across() * job.tiles_down());
  const unsigned first_line = block / job.tiles_across() % job.tiles_down() * kTileSide;
  const unsigned first_position = block % job.tiles_across() * kTileSide;
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();

#pragma unroll
  for (int i = 0; i < kTileSide * kTileSide / kThreads; ++i) {
    const unsigned along_source = threadIdx.x % kTileSide;
    const unsigned across_source = i * (kThreads / kTileSide) + threadIdx.x / kTileSide;
    const unsigned line = job.transposes ? along_source : across_source;
    const unsigned position = job.transposes ? across_source : along_source;
    const bool inside = first_line + line < job.count && first_position + position < job.length;
    reinterpret_cast<Element*>(tile[line])[position] =
        inside ? job.source[job.strides.offset(entry, first_line + line, first_position + position)]
               : Element{0};
  }
  __syncthreads();

  constexpr int kChunksAcross = kTileSide / kChunkElements;
  for (unsigned i = threadIdx.x; i < kTileSide * kChunksAcross; i += kThreads) {
    const unsigned line = i / kChunksAcross;
    const unsigned position = i % kChunksAcross * kChunkElements;
    if (first_line + line >= job.count || first_position + position >= job.length) continue;
    const std::uint32_t* words = &tile[line][position / 2];
    store_chunk(job.destination + (entry * job.count + first_line + line) * job.pitch +
                    first_position + position,
                {{words[0], words[1], words[2], words[3]}});
  }
}

__global__ void __launch_bounds__(kThreads)
    pack_kernel(const __grid_constant__ Arguments arguments) {
  const bool second = blockIdx.x >= arguments.jobs[0].blocks;
  const Job& job = arguments.jobs[second ? 1 : 0];
  const unsigned block = blockIdx.x - (second ? arguments.jobs[0].blocks : 0);
  job.realigns() ? realign(job, block) : gather(job, block);
}

Job job_of(const Copy& copy) {
  if (copy.source == nullptr) return {};
  const layout::Lines& from = copy.lines;
  const layout::Lines to = packed_lines(from);
  const Strides strides{from.entry_stride, from.pitch, from.step};
  Job job{};
  job.source = static_cast<const Element*>(copy.source);
  job.source_end = job.source + from.span();
  job.transposes = transposes(from);
  job.strides = job.transposes ? strides.transposed() : strides;
  job.destination = static_cast<Element*>(copy.destination);
  job.length = static_cast<unsigned>(to.length);
  job.count = static_cast<unsigned>(to.count);
  job.entries = static_cast<unsigned>(to.entries);
  job.pitch = static_cast<unsigned>(to.pitch);
  job.blocks = job.realigns() ? ceil_div(job.chunks(), kThreads * kChunksPerThread)
                              : job.entries * job.tiles_across() * job.tiles_down();
  return job;
}

}  // namespace

void launch(const Copy& a, const Copy& b, const Queue& queue) {
  const Arguments arguments{{job_of(a), job_of(b)}};
  const Grid grid{arguments.jobs[0].blocks + arguments.jobs[1].blocks, kThreads};
  launch_kernel<pack_kernel>(grid, queue, arguments);
}

}  // namespace mygemm::pack
