#include "planner/families.h"

#include "core/math.h"
#include "kernels/hopper/spec.h"
#include "kernels/prepare/split_fp32/spec.h"
#include "kernels/simt/gemv/spec.h"
#include "kernels/simt/naive/spec.h"
#include "kernels/simt/outer/spec.h"
#include "kernels/simt/tiled/spec.h"
#include "kernels/simt/tiny/spec.h"
#include "kernels/sm80/mma/spec.h"
#include "kernels/sm80/mma_direct/spec.h"
#include "kernels/sm80/mma_fp32/spec.h"
#include "kernels/sm80/mma_outer/spec.h"
#include "kernels/sm80/wmma/spec.h"

namespace mygemm::planner {
namespace {

template <const auto& kTable>
std::vector<std::string_view> names() {
  std::vector<std::string_view> result;
  for (const auto& variant : kTable) result.push_back(variant.name);
  return result;
}

/// The variant's type finds its own family's `refusal`.
template <const auto& kTable>
const char* variant_refusal(const Problem& problem, const Schedule& schedule,
                            const Device& device) {
  return refusal(kTable[schedule.variant], problem, device);
}

template <const auto& kTable>
int group_tile_m(int variant, DType dtype) {
  return takes_groups(kTable[variant], dtype) ? kTable[variant].tile_m : 0;
}

double places_per_tile(const Problem& problem, int tile_m, int tile_n, int places) {
  return places / (static_cast<double>(problem.batch) *
                   static_cast<double>(ceil_div(problem.m, tile_m) * ceil_div(problem.n, tile_n)));
}

template <const auto& kTable>
double tile_splits(const Problem& problem, int variant, const Device& device) {
  return places_per_tile(problem, kTable[variant].tile_m, kTable[variant].tile_n, device.sm_count);
}

double gemv_splits(const Problem& problem, int variant, const Device& device) {
  return places_per_tile(problem, gemv::kMaxRows,
                         gemv::block_columns(gemv::kVariants[variant], problem.dtype()),
                         2 * device.sm_count);
}

double mma_fp32_splits(const Problem& problem, int variant, const Device& device) {
  return mma_fp32::kVariants[variant].blocks_per_sm *
         tile_splits<mma_fp32::kVariants>(problem, variant, device);
}

double wgmma_splits(const Problem& problem, int variant, const Device& device) {
  const hopper::Variant& row = hopper::kVariants[variant];
  const double places =
      places_per_tile(is_complex(problem.dtype()) ? conversion::as_real(problem) : problem,
                      row.tile_m, row.output_cols(), device.sm_count);
  return row.form == hopper::Form::triangle ? 2 * places : places;
}

/// The first variant speaks for the family where none has the dtype. Transposed, a mixed or
/// block-scaled product may suit other variants.
bool wgmma_is_meant_for(const Problem& problem, int variant) {
  const DType dtype = problem.dtype();
  if (dtype == DType::f64 || dtype == DType::c128 || (problem.grouped() && size_of(dtype) > 2))
    return variant == 0;
  const hopper::Variant& row = hopper::kVariants[variant];
  return hopper::kind_refusal(row, problem) == nullptr ||
         ((problem.is_mixed() || problem.has_block_scales()) &&
          hopper::kind_refusal(row, problem.transposed()) == nullptr);
}

}  // namespace

const std::vector<FamilyRules>& all_families() {
  constexpr Steps kNoSteps{};
  constexpr Steps kSplit{false, false, true, false};
  constexpr Steps kTransposeAndSplit{true, false, true, false};
  constexpr Steps kPackAndSplit{false, true, true, false};
  constexpr Steps kAllSteps{true, true, true, true, true};
  static const std::vector<FamilyRules> families = {
      {Family::naive, "naive", names<naive::kVariants>(), Summation::in_order, kNoSteps,
       variant_refusal<naive::kVariants>, nullptr, naive_cost},
      {Family::tiled, "tiled", names<tiled::kVariants>(), Summation::in_order, kSplit,
       variant_refusal<tiled::kVariants>, tile_splits<tiled::kVariants>, tiled_cost, nullptr,
       group_tile_m<tiled::kVariants>},
      {Family::tiny, "tiny", names<tiny::kVariants>(), Summation::in_order, kNoSteps,
       variant_refusal<tiny::kVariants>, nullptr, tiny_cost},
      {Family::gemv, "gemv", names<gemv::kVariants>(), Summation::across_lanes, kTransposeAndSplit,
       variant_refusal<gemv::kVariants>, gemv_splits, gemv_cost},
      {Family::wmma, "wmma", names<wmma::kVariants>(), Summation::tensor_core, kPackAndSplit,
       variant_refusal<wmma::kVariants>, tile_splits<wmma::kVariants>, wmma_cost},
      {Family::mma, "mma", names<mma::kVariants>(), Summation::tensor_core, kPackAndSplit,
       variant_refusal<mma::kVariants>, tile_splits<mma::kVariants>, mma_cost, nullptr,
       group_tile_m<mma::kVariants>},
      {Family::wgmma, "wgmma", names<hopper::kVariants>(), Summation::tensor_core, kAllSteps,
       hopper::refusal, wgmma_splits, wgmma_cost, wgmma_is_meant_for,
       group_tile_m<hopper::kVariants>},
      {Family::mma_fp32, "mma", names<mma_fp32::kVariants>(), Summation::short_sums,
       kTransposeAndSplit, variant_refusal<mma_fp32::kVariants>, mma_fp32_splits, mma_fp32_cost,
       [](const Problem& problem, int) { return mma_fp32::takes(problem.compute_dtype()); },
       group_tile_m<mma_fp32::kVariants>},
      {Family::outer, "outer", names<outer::kVariants>(), Summation::in_order, kNoSteps,
       variant_refusal<outer::kVariants>, nullptr, outer_cost},
      {Family::mma_outer, "mma", names<mma_outer::kVariants>(), Summation::tensor_core, kNoSteps,
       variant_refusal<mma_outer::kVariants>, nullptr, mma_outer_cost,
       [](const Problem& problem, int) { return is_16_bit_float(problem.compute_dtype()); }},
      {Family::mma_direct, "mma", names<mma_direct::kVariants>(), Summation::across_warps, kSplit,
       mma_direct::refusal, tile_splits<mma_direct::kVariants>, mma_direct_cost,
       [](const Problem& problem, int variant) {
         const mma_direct::Variant& row = mma_direct::kVariants[variant];
         return mma_direct::takes(row, problem.compute_dtype()) &&
                row.weight_bits == problem.weight_bits();
       }},
  };
  return families;
}

std::optional<split_fp32::Scheme> scheme_of(const Plan& plan) {
  const int variant = plan.schedule.variant;
  if (plan.family == Family::wgmma) return hopper::kVariants[variant].scheme();
  if (plan.family == Family::mma_fp32) return mma_fp32::kVariants[variant].scheme;
  if (plan.family == Family::mma_direct && mma_direct::kVariants[variant].splits_float32) {
    return split_fp32::Scheme::bf16x6;
  }
  return std::nullopt;
}

}  // namespace mygemm::planner
