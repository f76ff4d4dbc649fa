#include <cstdint>

#include "kernels/hopper/pieces/setup.h"
#include "kernels/hopper/tensor_map.h"
#include "layout/fed_tile.h"

namespace mygemm::hopper {
namespace {

using layout::FedTile;

constexpr int kLineBytes = 128;
constexpr int kSectorBytes = 32;
/// About what memory could deliver in the gap between two kernels.
constexpr std::int64_t kPrefetchBytes = 4608 << 10;

/// An operand narrower than the tile fills only part of it. What lies in the rest reaches only
/// outputs that are never stored.
void describe_boxes(const void* base, const layout::Lines& lines, int tile_extent,
                    PieceSource& source) {
  const auto extent = static_cast<int>(smaller<std::int64_t>(lines.extent(), tile_extent));
  source.is_fed = lines.major == layout::Major::mn;
  source.boxes = source.is_fed ? ceil_div(extent, FedTile::kBoxSide) : 1;
  // Half a box must be a whole number of the swizzle's eight-line periods.
  const int needed = source.is_fed ? FedTile::kBoxSide : extent;
  const int loaded = source.multicast ? round_up(needed, 16) : needed;
  source.box_lines = source.multicast ? loaded / 2 : loaded;
  source.bytes = source.boxes * loaded * kLineBytes;
  source.map =
      encode_tensor_map(base, lines, {kLineBytes / lines.element_bytes, source.box_lines, true});
}

PieceSource source_of(const void* base, DType dtype, const layout::Lines& lines,
                      const split_fp32::Packed& packed, int tile_extent, bool multicast) {
  PieceSource source{};
  source.packed = packed;
  source.dtype = dtype;
  source.multicast = multicast;
  source.batched = lines.entries > 1;
  if (packed.planes == nullptr) describe_boxes(base, lines, tile_extent, source);
  return source;
}

/// Memory is what a product waits for if it reads an operand only once. The other operand is then
/// small, and all the blocks share the work of fetching it.
void stream(PieceSource& source, PieceSource& other, const JobList& jobs) {
  if (source.packed.planes != nullptr) return;
  const std::int64_t blocks = std::int64_t{jobs.clusters} * jobs.cluster_size;
  source.read_once = true;
  source.lookahead = static_cast<int>(kPrefetchBytes / (blocks * source.bytes));
  source.takes_turns = false;
  other.takes_turns = !other.read_once;
}

/// `strides` and `n` count words.
Words words_of(const Launch& launch, const Strides& strides, std::int64_t n) {
  constexpr int kSectorWords = kSectorBytes / 4;
  if (reinterpret_cast<std::uintptr_t>(launch.operands.d) % kSectorBytes != 0 || n % 2 != 0 ||
      strides.row % kSectorWords != 0 || strides.batch % kSectorWords != 0) {
    return Words::skewed;
  }
  return d_outgrows_l2(launch) ? Words::streamed : Words::sectors;
}

}  // namespace

PieceSetup prepare_pieces(const Launch& launch, const split_fp32::PackedPair& packed) {
  const Problem& problem = launch.problem;
  const Schedule& schedule = launch.schedule;
  const Variant variant = split_fp32::kVariants[schedule.variant].as_wgmma();
  Launch real = launch;
  real.problem = split_fp32::real_sizes(problem);
  const Division division = divide(variant, real.problem, schedule, launch.queue.device);
  PieceSetup setup{source_of(launch.operands.a, problem.a.dtype, layout::lines_of_a(problem),
                             packed.a, variant.tile_m, schedule.multicast == Multicast::a),
                   source_of(launch.operands.b, problem.b.dtype, layout::lines_of_b(problem),
                             packed.b, variant.tile_n, schedule.multicast == Multicast::b),
                   list_jobs(real, division), 0};
  const auto is_own = [&](const PieceSource& source) {
    return source.batched || problem.batch == 1;
  };
  if (division.job_cols == 1 && is_own(setup.a)) stream(setup.a, setup.b, setup.jobs);
  if (division.job_rows == 1 && is_own(setup.b)) stream(setup.b, setup.a, setup.jobs);
  // An earlier start would have the next product's prefetches take the memory from this one. A
  // later one, as blocks begin to leave, would put two of its blocks on one SM.
  if (const int lookahead = larger(setup.a.lookahead, setup.b.lookahead);
      lookahead > 0 && division.starts_early) {
    const int stages =
        setup.jobs.slices.units_each * split_fp32::kVariants[schedule.variant].stages_per_step();
    setup.next_kernel_stage = larger(stages - lookahead, 0);
  }
  return setup;
}

PairOutput prepare_pair_output(const Launch& launch) {
  const Problem& problem = launch.problem;
  const Operands& operands = launch.operands;
  PairOutput output{};
  output.is_complex = is_complex(problem.dtype());
  output.column_major = !split_fp32::is_row_major(problem);
  const auto in_floats = [floats = output.is_complex ? 2 : 1](const Strides& strides) {
    return Strides{strides.batch * floats, strides.row * floats, strides.col};
  };
  output.c = problem.has_c ? static_cast<const float*>(operands.c) : nullptr;
  output.d = static_cast<float*>(operands.d);
  output.c_strides = in_floats(problem.c.strides);
  output.d_strides = in_floats(problem.d.strides);
  output.c_second = output.column_major ? problem.c.strides.row : problem.c.strides.col;
  output.m = static_cast<int>(problem.m);
  output.n = static_cast<int>(split_fp32::real_sizes(problem).n);
  output.alpha[0] = static_cast<float>(operands.alpha.real);
  output.beta[0] = static_cast<float>(operands.beta.real);
  if (output.is_complex) {
    output.c_second = 1;
    output.alpha[1] = static_cast<float>(operands.alpha.imag);
    output.beta[1] = static_cast<float>(operands.beta.imag);
  }
  output.activation = problem.activation;
  output.words = words_of(launch, output.d_strides, output.n);
  return output;
}

ByteOutput prepare_byte_output(const Launch& launch) {
  const Problem& problem = launch.problem;
  const layout::Lines d = layout::lines_of_output(problem.d, problem);
  ByteOutput output{};
  output.alpha = static_cast<std::uint32_t>(launch.operands.alpha.integer);
  output.words = words_of(launch, problem.d.strides, problem.n);
  output.by_tma = split_fp32::kVariants[launch.schedule.variant].has_staging() &&
                  is_16_bit_float(problem.d.dtype) && d.major == layout::Major::k && can_load(d) &&
                  d.length % d.vector_elements() == 0;
  output.outgrows_l2 = d_outgrows_l2(launch);
  if (output.by_tma) {
    output.map_d = encode_tensor_map(launch.operands.d, d, {kStoreColumns, kWarpRows, true});
  }
  return output;
}

}  // namespace mygemm::hopper
