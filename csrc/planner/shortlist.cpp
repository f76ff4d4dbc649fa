#include "planner/shortlist.h"

#include <algorithm>
#include <initializer_list>
#include <mutex>
#include <string_view>

#include "kernels/prepare/split_fp32/spec.h"
#include "layout/lines.h"
#include "planner/cost/terms.h"
#include "planner/names.h"

namespace mygemm::planner {
namespace {

/// Beyond this distance from its centre, a region says less than the cost model alone.
constexpr float kReach = 4;

struct ListedPlan {
  std::string_view name;  ///< Its number of slices in scratch memory means nothing.
  double waves;
};

struct Region {
  Place centre;
  std::initializer_list<std::int16_t> plans;  ///< Indices into kPlans.
};

// kPlans, and kRegions in the order of their kinds.
#include "planner/data/h100/shortlists.inc"

struct Shortlist {
  std::once_flag is_read;
  std::vector<Nominee> nominees;
};

/// A region's names are looked up when it is first needed.
const std::vector<Nominee>& nominees_of(const Region& region) {
  // Never destroyed, since a thread may still multiply while the process exits.
  static auto* const shortlists = new std::vector<Shortlist>(kRegions.size());
  Shortlist& shortlist = (*shortlists)[&region - kRegions.begin()];
  std::call_once(shortlist.is_read, [&] {
    for (const std::int16_t index : region.plans) {
      const ListedPlan& listed = kPlans.begin()[index];
      shortlist.nominees.push_back({parse_selection(listed.name).plan, listed.waves});
    }
  });
  return shortlist.nominees;
}

/// Twins that run the same instructions share their timings.
DType representative(DType dtype) {
  if (dtype == DType::f16) return DType::bf16;
  return dtype == DType::e5m2 ? DType::e4m3 : dtype;
}

}  // namespace

std::optional<Place> place_of(const Problem& problem, Precision precision) {
  const layout::Lines a = layout::lines_of_a(problem);
  const layout::Lines b = layout::lines_of_b(problem);
  const layout::Lines d = layout::lines_of_output(problem.d, problem);
  if (problem.k == 0 || problem.is_mixed() || problem.gated() || problem.has_extras() ||
      problem.quantized() || problem.has_block_scales() || problem.grouped() || !a.dense() ||
      !b.dense() || !d.dense() || (d.major != layout::Major::k && problem.n > 1)) {
    return std::nullopt;
  }
  const DType dtype = representative(problem.dtype());
  if (!split_fp32::takes(dtype)) precision = Precision::fp32;
  const int format = 4 * static_cast<int>(dtype) + static_cast<int>(precision);
  // wgmma has to copy an MN-major operand of these formats.
  const float order = size_of(dtype) == 1 || precision == Precision::tf32 ? 3 : 0.7F;
  return Place{4 * format + (a.vectorizable() ? 0 : 2) + (b.vectorizable() ? 0 : 1),
               {octaves(problem.batch) / 2, octaves(problem.m), octaves(problem.n),
                octaves(problem.k), a.major == layout::Major::k ? 0 : order,
                b.major == layout::Major::k ? 0 : order, d.vectorizable() ? 0 : 2.0F}};
}

const std::vector<Nominee>* shortlist_at(const Place& place) {
  const Region* nearest = nullptr;
  float least = kReach * kReach;
  const auto is_before = [&](const Region& region) { return region.centre.kind < place.kind; };
  for (const Region* region = std::partition_point(kRegions.begin(), kRegions.end(), is_before);
       region != kRegions.end() && region->centre.kind == place.kind; ++region) {
    float square = 0;
    for (std::size_t i = 0; i < place.coordinates.size(); ++i) {
      const float difference = region->centre.coordinates[i] - place.coordinates[i];
      square += difference * difference;
    }
    if (square < least) {
      least = square;
      nearest = region;
    }
  }
  return nearest == nullptr ? nullptr : &nominees_of(*nearest);
}

}  // namespace mygemm::planner
