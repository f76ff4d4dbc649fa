#include "kernels/hopper/setup.h"

#include <cstdint>

#include "kernels/hopper/tensor_map.h"
#include "kernels/launch.h"

namespace mygemm::hopper {
namespace {

using layout::Lines;
using layout::Major;
using layout::SkewedTile;

/// About what memory could deliver in the gap between two kernels.
constexpr std::int64_t kPrefetchBytes = 4 << 20;
constexpr int kMaxPrefetches = 16;           // Steps, by one block.
constexpr std::int64_t kLatePrefetches = 4;  // Steps, by all the blocks that share a tile.

Source plain_source(const void* base, const Lines& lines, int tile_extent, bool multicast,
                    CUtensorMap& map) {
  const layout::WgmmaTile tile{lines.major, tile_extent};
  // An operand narrower than the tile fills only part of it. What lies in the rest reaches only
  // outputs that are never stored.
  const auto extent = static_cast<int>(smaller<std::int64_t>(lines.extent(), tile_extent));
  Source source{};
  source.major = lines.major;
  source.multicast = multicast;
  source.batched = lines.entries > 1;
  source.boxes = lines.major == Major::k ? 1 : ceil_div(extent, tile.line_elements());
  // Half a box must be a whole number of the swizzle's eight-line periods.
  const int lines_needed = lines.major == Major::k ? extent : tile.box_lines();
  const int lines_loaded = multicast ? round_up(lines_needed, 16) : lines_needed;
  source.box_lines = multicast ? lines_loaded / 2 : lines_loaded;
  source.bytes = source.boxes * lines_loaded * tile.line_bytes();
  map = encode_tensor_map(base, lines, {tile.line_elements(), source.box_lines, true});
  return source;
}

Source skewed_source(const void* base, const Lines& lines, CUtensorMap* maps,
                     std::uint8_t* skew_bytes) {
  const SkewedTile tile{lines.major};
  for (int phase = 0; phase < SkewedTile::kPhases; ++phase) {
    // Stepping back to the boundary stays inside the allocation, which starts on one.
    const char* first = static_cast<const char*>(base) + phase * lines.pitch * lines.element_bytes;
    const auto skew = static_cast<int>(reinterpret_cast<std::uintptr_t>(first) % kVectorBytes);
    Lines of_phase = lines;
    of_phase.length += skew / lines.element_bytes;
    of_phase.count = ceil_div(lines.count - phase, SkewedTile::kPhases);
    of_phase.pitch *= SkewedTile::kPhases;
    maps[phase] =
        encode_tensor_map(first - skew, of_phase, {tile.line_elements(), tile.box_lines(), false});
    skew_bytes[phase] = static_cast<std::uint8_t>(skew);
  }
  Source source{};
  source.major = lines.major;
  source.batched = lines.entries > 1;
  source.boxes = SkewedTile::kPhases;
  source.box_lines = tile.box_lines();
  source.bytes = tile.bytes();
  return source;
}

/// Prefetches delay a block's first loads. Many pay if it has started early, beside the previous
/// kernel's blocks, or if memory is what the product waits for. Otherwise it has only to wait for
/// the slowest of those blocks.
void plan_prefetches(const Division& division, Setup& setup) {
  const JobList& jobs = setup.jobs;
  const std::int64_t blocks = std::int64_t{jobs.clusters} * jobs.cluster_size;
  setup.a.sharers = layout::Divisor::of(division.sharers_of_a);
  setup.b.sharers = layout::Divisor::of(division.band);
  std::int64_t bytes_per_step = 0;
  for (const Source* source : {&setup.a, &setup.b}) {
    bytes_per_step +=
        blocks * source->bytes / (source->multicast ? 2 : 1) / source->sharers.divisor;
  }
  // A product that starts early has only the gap to fill, and if it is short, more would take the
  // memory from the product before it. Otherwise there is its own start to fill too.
  const std::int64_t bytes = bytes_per_step * jobs.slices.units_each;
  const bool is_short = division.starts_early && bytes < 10 * kPrefetchBytes;
  const std::int64_t budget = is_short ? kPrefetchBytes : 2 * kPrefetchBytes;
  for (Source* source : {&setup.a, &setup.b}) {
    const std::int64_t steps = smaller<std::int64_t>(
        budget / bytes_per_step, std::int64_t{kMaxPrefetches} * source->sharers.divisor);
    source->lookahead = static_cast<int>(
        division.starts_early || source->read_once ? steps : smaller(steps, kLatePrefetches));
  }
  // While memory is busy with one wave of streaming, the next product's prefetches would only
  // delay it. The shortest are over before a late launch could be.
  setup.holds_next_kernel =
      division.waves == 1 && (setup.a.read_once || setup.b.read_once) && bytes > 4 * kPrefetchBytes;
}

}  // namespace

JobList list_jobs(const Launch& launch, const Division& division) {
  const Schedule& schedule = launch.schedule;
  JobList jobs{};
  jobs.order = division.order();
  jobs.count = static_cast<int>(division.jobs);
  jobs.clusters = static_cast<int>(division.clusters);
  jobs.cluster_size = division.cluster_size;
  jobs.splits = schedule.splits;
  jobs.reduces_in_cluster = schedule.reduces_in_cluster();
  jobs.multicast = schedule.multicast;
  jobs.slices = layout::KSlices::of(launch.problem.k, schedule.splits);
  jobs.jobs_per_entry = layout::Divisor::of(jobs.order.count());
  jobs.scratch_slices = layout::Divisor::of(jobs.reduces_in_cluster ? 1 : schedule.splits);
  jobs.blocks_per_cluster = layout::Divisor::of(jobs.cluster_size);
  return jobs;
}

bool d_outgrows_l2(const Launch& launch) {
  constexpr std::int64_t kL2Bytes = 50 << 20;  // Of every GPU that has wgmma, near enough.
  const Problem& problem = launch.problem;
  const std::int64_t entries = problem.batch * launch.schedule.splits;
  return problem.m * problem.n > kL2Bytes / size_of(problem.d.dtype) / entries;
}

Setup prepare(const Launch& launch, CUtensorMap* maps_a) {
  const Problem& problem = launch.problem;
  const Operands& operands = launch.operands;
  const Schedule& schedule = launch.schedule;
  const Variant& variant = kVariants[schedule.variant];
  const Division division = divide(problem, schedule, launch.queue.device);

  Setup setup{};
  setup.jobs = list_jobs(launch, division);

  const Lines a = layout::lines_of_a(problem);
  const Lines b = layout::lines_of_b(problem);
  setup.a = variant.style == Style::realigning
                ? skewed_source(operands.a, a, maps_a, setup.skew_bytes)
                : plain_source(operands.a, a, variant.tile_m, schedule.multicast == Multicast::a,
                               maps_a[0]);
  setup.b =
      plain_source(operands.b, b, variant.tile_n, schedule.multicast == Multicast::b, setup.map_b);
  setup.a.read_once =
      division.job_cols == 1 && a.entries == problem.batch && variant.style != Style::realigning;
  setup.b.read_once = division.job_rows == 1 && b.entries == problem.batch;
  plan_prefetches(division, setup);

  setup.route = route_of(problem, schedule);
  setup.quads = quads_of(problem);
  setup.stores_by_tma = setup.route == Route::transposed ||
                        (setup.route == Route::tensor_store && variant.tile_n >= kStoreColumns);
  if (setup.stores_by_tma) {
    setup.map_d = encode_tensor_map(operands.d, layout::lines_of_output(problem.d, problem),
                                    {kStoreColumns, kWarpRows, true});
  }
  setup.d_outgrows_l2 = d_outgrows_l2(launch);
  setup.addend = addend_of(problem, schedule);
  const auto rows = static_cast<int>(smaller<std::int64_t>(problem.m, variant.tile_m));
  setup.inbox_is_ring = variant.inbox_bytes(rows, schedule.splits) > variant.staging_bytes();
  setup.by_squares_down = layout::Divisor::of(ceil_div(rows, kSquareSide));
  setup.by_splits = layout::Divisor::of(schedule.splits);
  return setup;
}

void launch(const Launch& launch) {
  launch.problem.dtype() == DType::f16 ? launch_f16(launch) : launch_bf16(launch);
}

}  // namespace mygemm::hopper
