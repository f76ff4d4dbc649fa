// The sums that one warp owns, and how a stage is added to them.
#pragma once

#include "kernels/launch.h"
#include "kernels/sm80/mma/fragment.cuh"
#include "kernels/sm80/mma_fp32/terms.cuh"
#include "layout/mma_fragment.h"

namespace mygemm::mma_fp32 {

template <class Config>
class WarpTile {
  using Element = typename Config::Element;
  using Side = layout::Side;
  static constexpr int kFragmentsA = Config::kWarpM / layout::kFragmentExtent;
  static constexpr int kFragmentsB = Config::kWarpN / layout::kFragmentExtent;
  static constexpr int kInstructions = Config::kWarpN / layout::kSumCols;  ///< Side by side.
  static constexpr int kWarpsAcross = Config::kTileN / Config::kWarpN;
  static constexpr int kWarpsDown = Config::kTileM / Config::kWarpM;
  static constexpr int kParts = kIsComplex<Element> ? 2 : 1;

 public:
  static MYGEMM_DEVICE int team() { return warp() / (kWarpsAcross * kWarpsDown) % Config::kTeams; }

  /// Adds this team's short sum of the stage, for a tile that starts `rows` and `cols` from the
  /// edges of D. A complex product is four real ones.
  template <class CopierA, class CopierB>
  MYGEMM_DEVICE void add(const mma::Stage<Config>& stage, int rows, int cols) {
    const int first_k = team() * kShortSum;
    const mma::FragmentReader<Element, CopierA, Side::a> a_reader(row(), lane(), first_k);
    const mma::FragmentReader<Element, CopierB, Side::b> b_reader(col(), lane(), first_k);
    Values of_b[kFragmentsB][kParts];
    Values values[kParts];
#pragma unroll
    for (int j = 0; j < kFragmentsB; ++j) read(of_b[j], b_reader, stage.b, j);
    read(values, a_reader, stage.a, 0);
    bool met_outlier = false;
#pragma unroll
    for (int j = 0; j < kFragmentsB; ++j) {
      met_outlier |=
          take_out_outliers<Side::b>(of_b[j], cols - col() - j * layout::kFragmentExtent, lane());
    }
    met_outlier |= take_out_outliers<Side::a>(values, rows - row(), lane());
    Cut<Config::kScheme, Side::b> b[kParts][kFragmentsB];
#pragma unroll
    for (int i = 0; i < kFragmentsB * kParts; ++i) {
      b[i % kParts][i / kParts].take(of_b[i / kParts][i % kParts], lane());
    }
#pragma unroll
    for (int i = 0; i < kFragmentsA; ++i) {
      if (i >= 2 && rows <= i * layout::kFragmentExtent) break;
      Cut<Config::kScheme, Side::a> a[kParts];
#pragma unroll
      for (int part = 0; part < kParts; ++part) a[part].take(values[part], lane());
      // The next fragment is read first, since no load moves across the branch in
      // take_out_outliers.
      if (i + 1 < kFragmentsA) read(values, a_reader, stage.a, i + 1);
#pragma unroll
      for (int pair = 0; pair < kParts * kParts; ++pair) {
        const int a_part = pair / kParts;
        const int b_part = pair % kParts;
        add_short_sums(
            a[a_part], b[b_part], a_part + b_part == 2 ? -1 : 1,
            [&](int j, int s) -> float& { return part_of(sums_[i][j][s], a_part ^ b_part); });
      }
      if (i + 1 < kFragmentsA) {
        met_outlier |= take_out_outliers<Side::a>(
            values, rows - row() - (i + 1) * layout::kFragmentExtent, lane());
      }
    }
    if (__builtin_expect(__any_sync(~0U, met_outlier), 0))
      add_outliers<CopierA, CopierB>(stage, first_k);
  }

  /// Writes the sums to their places in a row-major tile.
  template <int kPitch>
  MYGEMM_DEVICE void write_to(Element (&tile)[Config::kTileM][kPitch]) {
    const int first_row = row() + layout::sum_row(lane(), 0);
    const int first_col = col() + layout::sum_col(lane(), 0);
    for_each_sum([&](const Element& sum, int down, int across) {
      if (across % 2 != 0) return;
      *reinterpret_cast<Vector<Element, 2>*>(&tile[first_row + down][first_col + across]) = {
          {sum, (&sum)[1]}};
    });
  }

 private:
  static MYGEMM_DEVICE int warp() { return static_cast<int>(threadIdx.x / kWarpSize); }
  static MYGEMM_DEVICE int lane() { return static_cast<int>(threadIdx.x % kWarpSize); }
  static MYGEMM_DEVICE int row() { return warp() / kWarpsAcross % kWarpsDown * Config::kWarpM; }
  static MYGEMM_DEVICE int col() { return warp() % kWarpsAcross * Config::kWarpN; }

  static MYGEMM_DEVICE float& part_of(Element& value, [[maybe_unused]] int part) {
    if constexpr (kIsComplex<Element>) {
      return part == 0 ? value.real : value.imag;
    } else {
      return value;
    }
  }

  template <class Reader>
  static MYGEMM_DEVICE void read(Values (&values)[kParts], const Reader& reader,
                                 const unsigned char* tile, int index) {
#pragma unroll
    for (int step = 0; step < kValueSteps; ++step) {
      mma::Fragment<Element> fragment;
      reader.read(fragment, tile, index, step);
#pragma unroll
      for (int q = 0; q < layout::kQuadrants; ++q) {
        if constexpr (kIsComplex<Element>) {
          values[0][step][q] = fragment[q].real;
          values[1][step][q] = fragment[q].imag;
        } else {
          values[0][step][q] = __uint_as_float(fragment[q]);
        }
      }
    }
  }

  /// The element that lies `extent` further than the one at `offset`.
  template <class Copier>
  static MYGEMM_DEVICE Element element(const unsigned char* tile, int offset, int extent) {
    return *reinterpret_cast<const Element*>(
        tile + layout::SwizzledTile::combine(offset, Copier::tile().offset_of(extent, 0)));
  }

  /// Adds on CUDA cores the products that the Tensor Cores were not given.
  template <class CopierA, class CopierB>
  MYGEMM_DEVICE void add_outliers(const mma::Stage<Config>& stage, int first_k) {
#pragma unroll 1
    for (int k = first_k; k < first_k + kShortSum; ++k) {
      const int a_offset = CopierA::tile().offset_of(row() + layout::sum_row(lane(), 0), k);
      const int b_offset = CopierB::tile().offset_of(col() + layout::sum_col(lane(), 0), k);
      for_each_sum([&](Element& sum, int down, int across) {
        const Element a = element<CopierA>(stage.a, a_offset, down);
        const Element b = element<CopierB>(stage.b, b_offset, across);
        if (split_fp32::is_outlier(a) || split_fp32::is_outlier(b)) sum = multiply_add(a, b, sum);
      });
    }
  }

  /// Calls `visit(sum, rows, columns)` with the way from this lane's first sum to each.
  template <class Visitor>
  MYGEMM_DEVICE void for_each_sum(const Visitor& visit) {
#pragma unroll
    for (int i = 0; i < kFragmentsA; ++i) {
#pragma unroll
      for (int j = 0; j < kInstructions; ++j) {
#pragma unroll
        for (int s = 0; s < 4; ++s) {
          visit(sums_[i][j][s], i * layout::kFragmentExtent + layout::sum_row(0, s),
                j * layout::kSumCols + layout::sum_col(0, s));
        }
      }
    }
  }

  Element sums_[kFragmentsA][kInstructions][4] = {};
};

}  // namespace mygemm::mma_fp32
