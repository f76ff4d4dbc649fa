#include "planner/cost.h"

#include <algorithm>
#include <cmath>

#include "kernels/gemv/spec.h"
#include "kernels/mma/spec.h"
#include "kernels/tiled/spec.h"
#include "kernels/tiny/spec.h"
#include "kernels/wgmma/spec.h"
#include "kernels/wmma/spec.h"
#include "planner/steps.h"

namespace mygemm::planner {
namespace {
double dram(const Problem& p, const Schedule& s) {
  double b = p.batch;
  return (b * (double(p.m) * p.k + double(p.n) * p.k) * size_of(p.dtype()) +
          b * p.m * p.n * size_of(p.d.dtype) * (s.reduces_in_scratch() ? s.splits * 0.5 : 1)) /
         3.0e6;
}
double both(double a, double b) { return std::pow(std::pow(a, 4) + std::pow(b, 4), 0.25); }
double blocks(const Problem& p, const Schedule& s, const Device& d, int tm, int tn, double rate) {
  double jobs = double(p.batch) * ceil_div(p.m, tm) * ceil_div(p.n, tn) * s.splits;
  double per = std::ceil(jobs / d.sm_count), k = double(p.k) / s.splits + 32;
  double cyc = std::max(per * k * (tm * tn / rate + (tm + tn) * size_of(p.dtype()) / 80.0),
                        k * size_of(p.dtype()) * 3);
  return 2.2 + both(cyc / 1750, dram(p, s));
}
}  // namespace
double naive_cost(const Problem& p, const Schedule& s, const Device&, const Constants&) {
  return 1.5 + both(double(p.batch) * p.m * p.n * (p.k + 8) / 2e6, dram(p, s) * 2) + p.k * 0.05;
}
double tiled_cost(const Problem& p, const Schedule& s, const Device& d, const Constants&) {
  auto& v = tiled::kVariants[s.variant];
  return blocks(p, s, d, v.tile_m, v.tile_n, 120);
}
double tiny_cost(const Problem& p, const Schedule& s, const Device&, const Constants&) {
  auto& v = tiny::kVariants[s.variant];
  return 1.8 + both(double(p.batch) * tiny::patches_per_entry(v, p) *
                        (p.k * (v.thread_m + v.thread_n) + 8) / 6e6,
                    dram(p, s));
}
double gemv_cost(const Problem& p, const Schedule& s, const Device& d, const Constants&) {
  auto& v = gemv::kVariants[s.variant];
  int c = gemv::block_columns(v, p.dtype());
  double jobs = double(p.batch) * ceil_div(p.n, c) * s.splits;
  return 2.0 + both(dram(p, s) * 1.05,
                    std::ceil(jobs / d.sm_count / 2) *
                        (double(p.k) / s.splits * c * size_of(p.dtype()) / 20e3 + 0.5));
}
double wmma_cost(const Problem& p, const Schedule& s, const Device& d, const Constants&) {
  auto& v = wmma::kVariants[s.variant];
  return 1 +
         1.2 * blocks(p, s, d, v.tile_m, v.tile_n, 900) *
             (layout::lines_of_a(p).vectorizable() && layout::lines_of_b(p).vectorizable() ? 1 : 2);
}
double mma_cost(const Problem& p, const Schedule& s, const Device& d, const Constants&) {
  auto& v = mma::kVariants[s.variant];
  return blocks(p, s, d, v.tile_m, v.tile_n,
                p.dtype() == DType::f64 ? 140 : 3000.0 / size_of(p.dtype())) *
         (layout::lines_of_a(p).vectorizable() && layout::lines_of_b(p).vectorizable() ? 1 : 2);
}
double wgmma_cost(const Problem& p, const Schedule& s, const Device& d, const Constants&) {
  auto& v = wgmma::kVariants[s.variant];
  auto div = wgmma::divide(p, s, d);
  double steps = ceil_div(ceil_div(p.k, 64), s.splits);
  double per = std::ceil(double(div.jobs) /
                         std::max(1, v.blocks_per_sm > 1 ? d.sm_count / div.cluster_size
                                                         : d.resident_clusters[div.cluster_size]));
  double rows = std::min<double>(v.tile_m, p.m), cols = std::min<double>(v.tile_n, p.n);
  double step = both(std::max(v.tile_m * v.tile_n / 32.0, v.tile_m / 64.0 * (64 + v.tile_n)), 120);
  if (v.style == wgmma::Style::realigning) step += 150;
  auto route = wgmma::route_of(p, s);
  double epi = rows * cols *
               (route == wgmma::Route::tensor_store ? 0.05
                : route == wgmma::Route::row_copy   ? 0.12
                                                    : 0.2);
  double sm = v.style == wgmma::Style::ping_pong ? per * std::max(steps * step, epi) + 1.5 * epi
                                                 : per * (steps * step + epi);
  double l2 = double(div.jobs) * div.cluster_size * steps * 128 *
              (rows / (s.multicast == Multicast::a ? 2 : 1) +
               cols / (s.multicast == Multicast::b ? 2 : 1)) /
              7e6;
  return 1.8 + (div.cluster_size > 1 ? 0.4 : 0) + both(both(sm / 1700, l2), dram(p, s));
}
double scratch_steps_cost(const Problem& panel, const Plan& plan, const Device&, const Constants&) {
  auto parts = scratch_parts(panel, plan);
  double t = 0;
  if (plan.pack_a || plan.pack_b) t += 1.5 + (parts.packed_a + parts.packed_b) / 1.4e6;
  if (parts.partial_sums > 0) t += 1.5 + parts.partial_sums / 3e6;
  return t;
}
}  // namespace mygemm::planner
