#include "planner/tuning.h"

#include <algorithm>
#include <iterator>
#include <sstream>
#include <stdexcept>

#include "layout/lines.h"

namespace mygemm::planner {
namespace {

/// A field without a key is always written. The others are left out while they have their first
/// word, so that a later release can add one.
struct Field {
  std::string_view key;
  std::vector<std::string_view> words;
};

constexpr std::size_t kFieldCount = std::tuple_size_v<Kind>;
constexpr std::size_t kLayoutField = 2;

/// Where a field holds one of the core's enumerations, its words are in that order.
const std::array<Field, kFieldCount>& fields() {
  static const std::array<Field, kFieldCount> all = [] {
    std::vector<std::string_view> dtypes;
    for (const DType dtype : kAllDTypes) dtypes.push_back(mygemm::name_of(dtype));
    const std::vector<std::string_view> alignments = {"16", "8", "4", "2", "1"};
    return std::array<Field, kFieldCount>{{
        {"", {"mm", "mv", "dot"}},
        {"", dtypes},
        {"", {"nn", "nt", "ns", "tn", "tt", "ts", "sn", "st", "ss"}},
        {"c", {"none", "row", "column", "matrix", "out"}},
        {"d", {"n", "t", "s"}},
        {"out", {"same", "wide"}},
        {"shared", {"none", "a", "b", "both"}},
        {"a_align", alignments},
        {"b_align", alignments},
        {"d_align", alignments},
        {"activation", {"none", "relu", "gelu", "gelu_tanh", "silu"}},
        {"structure", {"dense", "gram", "hermitian", "symmetric"}},
        {"precision", {"fp32", "ieee", "fp16x3", "tf32"}},
        {"pytorch", {"fp32", "tf32"}},
    }};
  }();
  return all;
}

std::string spelled(const Field& field, std::size_t word) {
  return std::string(field.key) + (field.key.empty() ? "" : "=") + std::string(field.words[word]);
}

/// Sets the field if the text is one of its words.
bool parse_field(const std::string& text, std::size_t field, Kind& kind) {
  for (std::size_t word = 0; word < fields()[field].words.size(); ++word) {
    if (text != spelled(fields()[field], word)) continue;
    kind[field] = static_cast<std::uint8_t>(word);
    return true;
  }
  return false;
}

int order_of(const layout::Lines& lines, layout::Major of_rows) {
  return !lines.dense() ? 2 : lines.major == of_rows ? 0 : 1;
}

/// How often 16 bytes must be halved until every line starts on a multiple. cuBLAS has kernels for
/// each.
int misalignment_of(const layout::Lines& lines) {
  int halvings = 0;
  for (int width = lines.vector_elements(); width > 1 && !lines.has_vectors(width); width /= 2) {
    ++halvings;
  }
  return halvings;
}

int form_of_c(const Problem& problem, const Rival& rival) {
  if (!problem.has_c) return 0;
  if (rival.in_place) return 4;
  return problem.c.strides.row == 0 ? 1 : problem.c.strides.col == 0 ? 2 : 3;
}

template <class... Choices>
Kind kind_from(Choices... choices) {
  static_assert(sizeof...(choices) == kFieldCount);
  return {static_cast<std::uint8_t>(choices)...};
}

/// How many of M, N and K, in that order, may count rows.
int row_axes(const Kind& kind) {
  return fields()[kLayoutField].words[kind[kLayoutField]] == "tn" ? 3 : 2;
}

}  // namespace

bool is_tunable(const Problem& problem) {
  return problem.epilogue == EpilogueKind::linear && !problem.grouped() && !problem.quantized() &&
         !problem.complex_factors && !problem.empty() && problem.k > 0;
}

Kind kind_of(const Problem& problem, Precision precision, const Rival& rival) {
  using layout::Major;
  const layout::Lines a = layout::lines_of_a(problem);
  const layout::Lines b = layout::lines_of_b(problem);
  const layout::Lines d = layout::lines_of_output(problem.d, problem);
  const int shared = (a.entries < problem.batch ? 1 : 0) + (b.entries < problem.batch ? 2 : 0);
  return kind_from(rival.routine, problem.dtype(),
                   3 * order_of(a, Major::k) + order_of(b, Major::mn), form_of_c(problem, rival),
                   order_of(d, Major::k), problem.d.dtype != problem.dtype(), shared,
                   misalignment_of(a), misalignment_of(b), misalignment_of(d), problem.activation,
                   problem.structure, precision, rival.uses_tf32);
}

std::string name_of(const Kind& kind) {
  std::string name;
  for (std::size_t field = 0; field < kFieldCount; ++field) {
    if (field > kLayoutField && kind[field] == 0) continue;
    name += (name.empty() ? "" : " ") + spelled(fields()[field], kind[field]);
  }
  return name;
}

Kind parse_kind(std::string_view name) {
  const auto refuse = [name](const std::string& cause) {
    throw std::invalid_argument("the product \"" + std::string(name) + "\" " + cause);
  };
  Kind kind{};
  std::istringstream words{std::string(name)};
  std::string word;
  for (std::size_t field = 0; field <= kLayoutField; ++field) {
    if (!(words >> word)) refuse("lacks a routine, a dtype or a layout");
    if (!parse_field(word, field, kind)) refuse("has the unknown word \"" + word + '"');
  }
  while (words >> word) {
    std::size_t field = kLayoutField + 1;
    while (field < kFieldCount && !parse_field(word, field, kind)) ++field;
    if (field == kFieldCount) refuse("has the unknown word \"" + word + '"');
  }
  return kind;
}

NearestRows::Place NearestRows::place_along(int axis, const Product& product) {
  const std::int64_t sizes[] = {product.m, product.n, product.k};
  return {{product.kind, product.batch, axis, sizes[(axis + 1) % 3], sizes[(axis + 2) % 3]},
          sizes[axis]};
}

void NearestRows::add(const Product& product, int index) {
  for (int axis = 0; axis < row_axes(product.kind); ++axis) {
    indices_.emplace(place_along(axis, product), index);
  }
}

int NearestRows::find(const Product& product) const {
  int nearest = kNone;
  double least = kReach;
  for (int axis = 0; axis < row_axes(product.kind) && least > 1; ++axis) {
    const Place place = place_along(axis, product);
    const auto weigh = [&](const std::pair<const Place, int>& neighbour) {
      const auto& [series, rows] = neighbour.first;
      const double ratio = static_cast<double>(std::max(rows, place.second)) /
                           static_cast<double>(std::min(rows, place.second));
      if (ratio > least || series != place.first) return;
      nearest = neighbour.second;
      least = ratio;
    };
    // A tie goes to the larger, whose tiles cover these rows too.
    const auto above = indices_.lower_bound(place);
    if (above != indices_.begin()) weigh(*std::prev(above));
    if (above != indices_.end()) weigh(*above);
  }
  return nearest;
}

std::vector<Candidate> plans_worth_timing(const Problem& problem, const Device& device,
                                          const Options& options, std::size_t count) {
  // Each plan that is taken makes its variant's others, and less so its family's, look slower.
  constexpr double kSameVariant = 1.2;
  constexpr double kSameFamily = 1.05;
  // The model is not expected to be further off than this.
  constexpr double kHopeless = 3;

  const std::vector<Candidate> all = explain(problem, device, options).candidates;
  std::vector<std::pair<double, const Candidate*>> left;
  for (const Candidate& candidate : all) {
    const double time = candidate.plan.microseconds;
    if (time <= kHopeless * all.front().plan.microseconds) left.emplace_back(time, &candidate);
  }
  std::vector<Candidate> taken;
  while (taken.size() < count && !left.empty()) {
    const auto next = std::min_element(left.begin(), left.end());
    const Plan& plan = taken.emplace_back(*next->second).plan;
    left.erase(next);
    for (auto& [time, other] : left) {
      if (other->plan.family != plan.family) continue;
      time *= other->plan.schedule.variant == plan.schedule.variant ? kSameVariant : kSameFamily;
    }
  }
  return taken;
}

}  // namespace mygemm::planner
