// What a tuning file knows a product by, which of its entries serves one, and which plans are worth
// timing. The words and the rules here are part of the file's format.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "core/device.h"
#include "core/options.h"
#include "core/problem.h"
#include "planner/planner.h"

namespace mygemm::planner {

/// What decides the speed of PyTorch's side, beyond the problem.
struct Rival {
  enum class Routine : std::uint8_t { mm, mv, dot };

  Routine routine = Routine::mm;
  bool in_place = false;  ///< C is D, which spares it a copy.
  bool uses_tf32 = false;
};

/// All that matters to either side's speed but the sizes. Each byte chooses a word of the name.
using Kind = std::array<std::uint8_t, 14>;

/// Whether it is a plain product with something to multiply.
bool is_tunable(const Problem& problem);

/// Of a problem that is tunable.
Kind kind_of(const Problem& problem, Precision precision, const Rival& rival);

/// Three words, and then whatever is not as usual: "mm bfloat16 nt c=row d_align=2".
std::string name_of(const Kind& kind);

/// Throws std::invalid_argument, naming the word that it does not know.
Kind parse_kind(std::string_view name);

struct Product {
  Kind kind;
  std::int64_t batch;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;

  bool operator<(const Product& other) const {
    return std::tie(kind, batch, m, n, k) <
           std::tie(other.kind, other.batch, other.m, other.n, other.k);
  }
};

/// An entry serves row counts up to this many times more or fewer than its own. It is just over the
/// root of 2, so that entries at the powers of two leave no gap.
inline constexpr double kReach = 1.5;

/// Finds the product that differs least from a given one, and in its rows alone. Tokens are M in
/// x @ w.T, N in w @ x.T, and K in a weight's gradient, whose layout is "tn".
class NearestRows {
 public:
  static constexpr int kNone = -1;

  /// Of two equal products the first counts.
  void add(const Product& product, int index);

  /// The index of the nearest within reach, or kNone.
  int find(const Product& product) const;

 private:
  /// The kind, batch, axis of the rows, and the other two sizes.
  using Series = std::tuple<Kind, std::int64_t, int, std::int64_t, std::int64_t>;
  using Place = std::pair<Series, std::int64_t>;

  static Place place_along(int axis, const Product& product);

  std::map<Place, int> indices_;
};

/// The planner's choice, and then others that look fast and differ from those before them, up to
/// `count` in all. The cost model errs alike on plans that are alike, most of all on a GPU that it
/// was not fitted to. Throws as `choose` does.
std::vector<Candidate> plans_worth_timing(const Problem& problem, const Device& device,
                                          const Options& options, std::size_t count);

}  // namespace mygemm::planner
