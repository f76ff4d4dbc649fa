#include "kernels/hopper/setup.h"

#include <cstdint>

#include "kernels/hopper/tensor_map.h"
#include "layout/weight.h"

namespace mygemm::hopper {
namespace {

using layout::Lines;
using layout::Major;
using layout::SkewedTile;

constexpr std::int64_t kL2Bytes = 50 << 20;  // Of every GPU that has wgmma, near enough.

Source source_of(DType dtype, const Lines& lines, bool multicast, bool ragged) {
  return {dtype, lines.major, multicast, lines.entries > 1, false, ragged, WeightFormat::none, 0,
          0,     0,           0};
}

/// Adds a matrix that fills `tile_extent` of each stage.
CUtensorMap describe_boxes(const void* base, const Lines& lines, int tile_extent, Source& source) {
  const layout::WgmmaTile tile{lines.major, tile_extent, lines.element_bytes};
  // An operand narrower than the tile fills only part of it. What lies in the rest reaches only
  // outputs that are never stored.
  const auto extent = static_cast<int>(smaller<std::int64_t>(lines.extent(), tile_extent));
  source.boxes = lines.major == Major::k ? 1 : ceil_div(extent, tile.line_elements());
  // Half a box must be a whole number of the swizzle's eight-line periods.
  const int lines_needed = lines.major == Major::k ? extent : tile.box_lines();
  const int lines_loaded = source.multicast ? round_up(lines_needed, 16) : lines_needed;
  source.box_lines = source.multicast ? lines_loaded / 2 : lines_loaded;
  source.bytes += source.boxes * lines_loaded * tile.line_bytes();
  return encode_tensor_map(base, lines, {tile.line_elements(), source.box_lines, true},
                           source.ragged);
}

void describe_skewed(const void* base, const Lines& lines, CUtensorMap* maps,
                     std::uint8_t* skew_bytes, Source& source) {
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
  source.bytes = tile.bytes();
}

void describe_weight(const Variant& variant, Prepared& prepared) {
  const auto& [problem, operands, schedule, queue] = prepared.launch;
  const auto [data, scales, group_shift] =
      layout::Weight::of(problem.a.quantization, problem.batch, problem.m, problem.k);
  const int scale_lines = layout::Weight::scale_lines(group_shift);
  const Box of_4_bits{layout::kPackedBytes / 2, variant.tile_m / layout::kPackedRows, false};
  const Box of_8_bits{kWeightTileK / 2, variant.tile_m, true};
  prepared.maps_a[0] =
      encode_tensor_map(operands.a, data, variant.weight_bits() == 4 ? of_4_bits : of_8_bits);
  prepared.maps_a[1] =
      encode_tensor_map(operands.scale_a, scales, {2 * variant.tile_m, scale_lines, false});
  Source& source = prepared.setup.a;
  source.format = problem.a.quantization.format;
  source.group_shift = static_cast<std::uint8_t>(group_shift);
  source.bytes = variant.weight_bytes() + scale_lines * variant.tile_m * 4;
}

int steps_of(const Variant& variant, const JobList& jobs) {
  return jobs.units_each * (variant.unit_k() / variant.step_k());
}

void prepare_loads(const Variant& variant, Prepared& prepared) {
  const auto& [problem, operands, schedule, queue] = prepared.launch;
  Setup& setup = prepared.setup;
  const Lines a = layout::lines_of_a(problem);
  const Lines b = layout::lines_of_b(problem);
  setup.a = source_of(problem.a.dtype, a, schedule.multicast == Multicast::a, problem.grouped());
  setup.b = source_of(problem.b.dtype, b, schedule.multicast == Multicast::b,
                      problem.cut == Cut::k && b.major == Major::mn);
  if (variant.has_terms()) return;

  const Division& division = prepared.division;
  if (variant.style == Style::realigning) {
    describe_skewed(operands.a, a, prepared.maps_a, setup.skew_bytes, setup.a);
  } else if (variant.decodes()) {
    describe_weight(variant, prepared);
    setup.a.read_once = problem.n <= division.job_width * problem.batch;
  } else if (!problem.gathers_a) {
    prepared.maps_a[0] = describe_boxes(operands.a, a, variant.tile_m, setup.a);
    setup.a.read_once = problem.n <= division.job_width && a.entries == problem.batch;
  }
  for (int i = 0; i < variant.tile_n / variant.output_cols(); ++i) {
    prepared.maps_b[i] =
        describe_boxes(moved(operands.b, i * operands.to_up), b, variant.output_cols(), setup.b);
  }
  if (variant.decodes()) {
    setup.b.bytes *= 2;
    return;
  }
  // Groups that fill under half a tile on average seldom need a second.
  const std::int64_t rows =
      problem.cut == Cut::m ? smaller(problem.m, 2 * problem.m / problem.batch) : problem.m;
  setup.b.read_once = rows <= division.job_height && b.entries == problem.batch;
}

void prepare_store(const Variant& variant, Prepared& prepared) {
  const auto& [problem, operands, schedule, queue] = prepared.launch;
  Setup& setup = prepared.setup;
  setup.route = route_of(variant, problem);
  setup.addend = variant.decodes() && problem.has_c ? Addend::by_row : addend_of(problem);
  const std::int64_t streamed = prepared.division.clusters * prepared.division.cluster_size *
                                (variant.pipeline_bytes() / variant.stages);
  // Of what the blocks load, about an eighth is new to L2.
  setup.prefetches_c_late = steps_of(variant, setup.jobs) > 8 * kL2Bytes / streamed;

  if (schedule.reduces_in_cluster()) {
    const int rows = summed_rows(variant, problem);
    setup.quads = quads_of(problem);
    setup.inbox_is_pipeline = variant.inbox_bytes(rows, schedule.splits) > variant.staging_bytes();
    setup.by_squares_down = layout::Divisor::of(ceil_div(rows, kSquareSide));
    setup.by_splits = layout::Divisor::of(schedule.splits);
    if (problem.has_c) setup.addend = Addend::any;
    return;
  }
  setup.has_map_d = setup.route == Route::tma_columns ||
                    (setup.route == Route::tma_rows && variant.output_cols() >= kPatchCols);
  setup.d_is_ragged = problem.cut == Cut::m || problem.cut == Cut::n;
  setup.keeps_factors = problem.keeps_factors;
  setup.scale_stride_a = static_cast<int>(operands.scale_strides_a.batch);
  setup.scale_stride_b = static_cast<int>(operands.scale_strides_b.batch);
  const auto map_of = [&](const void* base, const Matrix& matrix) {
    return encode_tensor_map(base, layout::lines_of_output(matrix, prepared.launch.problem),
                             {kPatchCols * 2 / size_of(matrix.dtype), kWarpRows, true},
                             setup.d_is_ragged);
  };
  if (setup.has_map_d) prepared.maps_d[0] = map_of(operands.d, problem.d);
  const int factors = problem.keeps_factors ? variant.kept_factors() : 0;
  for (int i = 0; i < factors; ++i) {
    // To TMA, the two 16-bit floats are alike.
    prepared.maps_d[1 + i] = map_of(moved(operands.factors, i * problem.n * size_of(DType::bf16)),
                                    {DType::bf16, {0, factors * problem.n, 1}});
  }
  const Strides& d = problem.d.strides;
  setup.in_sectors = reinterpret_cast<std::uintptr_t>(operands.d) % 32 == 0 && problem.n % 2 == 0 &&
                     (d.row | d.batch) % 8 == 0;
  const std::int64_t matrices = setup.d_is_ragged ? 1 : problem.batch * schedule.splits;
  setup.d_outgrows_l2 = problem.m * problem.n > kL2Bytes / size_of(problem.d.dtype) / matrices;
  setup.is_simple =
      is_staged(setup.route) && setup.route != Route::copied_columns &&
      problem.activation == Activation::none &&
      (!problem.scaled() || problem.d.dtype == DType::bf16) &&
      (problem.scale_b != Scale::vector || !problem.has_c) &&
      (!problem.has_c || (problem.c.dtype == problem.d.dtype && setup.addend != Addend::any)) &&
      // A group's consumers have fewer registers.
      (!problem.grouped() || (!problem.has_c && setup.route != Route::copied_rows));
}

template <DType kDType>
void launch_unit(const Prepared& prepared) {
  switch (unit_of(kVariants[prepared.launch.schedule.variant])) {
    case Unit::plain:
      return launch_instance<kDType>(prepared);
    case Unit::grouped:
      return launch_instance<kDType, Unit::grouped>(prepared);
    case Unit::fused:
      if constexpr (is_16_bit_float(kDType)) launch_instance<kDType, Unit::fused>(prepared);
      return;
    case Unit::quantized:
      return launch_instance<kDType, Unit::quantized>(prepared);
  }
}

void launch_jobs(const Prepared& prepared) {
  switch (prepared.launch.problem.compute_dtype()) {
    case DType::f16:
      return launch_unit<DType::f16>(prepared);
    case DType::bf16:
      return launch_unit<DType::bf16>(prepared);
    case DType::f32:
      return launch_instance<DType::f32>(prepared);
    case DType::e4m3:
    case DType::e5m2:
      return launch_unit<DType::e4m3>(prepared);
    default:
      return launch_instance<DType::i8>(prepared);
  }
}

/// Does the part of D from (`row`, `col`) on.
///
/// Blocks that share a tile of an operand find it in L2 only while they keep pace, and over many
/// jobs they drift apart: ten milliseconds in one launch read twice as much from memory. A new
/// launch lines them up again, for a few microseconds.
void launch_from(int row, int col, const Launch& launch, const split_fp32::PackedPair& terms) {
  const Variant& variant = kVariants[launch.schedule.variant];
  Problem part = launch.problem;
  part.m -= row;
  part.n -= col;
  const Division division = divide(part, launch.schedule, launch.queue.device);
  Prepared prepared{{}, {}, {}, launch, terms, division, {{part, launch.schedule, division}}};
  prepare_loads(variant, prepared);
  prepare_store(variant, prepared);
  // The host does not know how much work the groups hold.
  if (part.grouped()) return launch_jobs(prepared);

  JobList& jobs = prepared.setup.jobs;
  jobs.first_row = row;
  jobs.first_col = col;
  constexpr double kWorkOfABlock = 8192.0 * 128 * 256;  // Instructions times outputs; about 1.2 ms.
  const int count = jobs.count;
  const int waves = ceil_div(count, jobs.clusters);
  const double work = static_cast<double>(waves) * steps_of(variant, jobs) *
                      variant.instructions() * variant.tile_m * variant.tile_n;
  const int parts = static_cast<int>(smaller<double>(larger(work / kWorkOfABlock, 1.0), waves));
  const int jobs_each = ceil_div(waves, parts) * jobs.clusters;
  for (jobs.first = 0; jobs.first < count; jobs.first += jobs_each) {
    jobs.count = smaller(jobs.first + jobs_each, count);
    launch_jobs(prepared);
  }
}

}  // namespace

void launch(const Launch& launch, const split_fp32::PackedPair& terms) {
  launch_from(0, 0, launch, terms);
  if (const std::optional<Tail>& tail = launch.schedule.tail) {
    Launch rest{launch.problem, launch.operands, schedule_of(*tail), launch.queue};
    rest.problem.n = tail->col + tail->n;
    launch_from(tail->row, tail->col, rest, terms);
  }
}

}  // namespace mygemm::hopper
