// The epilogue of the product of pieces. A thread holds pairs of neighbouring floats in two rows
// (warp_output.cuh has the map), and four lanes' pairs fill a sector. So unlike 16-bit results they
// can go to D straight from registers, which leaves all of shared memory to the stages.
#pragma once

#include "kernels/common/numeric.cuh"
#include "kernels/pieces/range.cuh"
#include "kernels/wgmma/pieces/config.cuh"

namespace mygemm::wgmma {

template <class Config>
class PairStore {
 public:
  /// `tile_row` is the warp's first row within the tile.
  MYGEMM_DEVICE PairStore(const PieceSetup& setup, const Job& job, int tile_row, int lane)
      : setup_(setup),
        job_(job),
        first_row_(job.row + tile_row + lane / 4),
        first_col_(job.col + lane % 4 * 2) {}

  MYGEMM_DEVICE void run(const typename Config::Sums& sums) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row_ + 8 * half;
      if (row >= output().m) return;
#pragma unroll
      for (int first = 0; first < Config::kTileN / 8; first += kPairs) {
        const int col = first_col_ + 8 * first;
        if (col >= output().n) break;
        Run run{row, col, output().n - col, {}};
#pragma unroll
        for (int j = 0; j < kPairs; ++j) {
          const int index = 4 * (first + j) + 2 * half;
          run.pairs[j] = {sums[index], sums[index + 1]};
        }
        if constexpr (Config::kScheme == pieces::Scheme::fp16x3) undo_scaling(run);
        scale(run);
        if (output().c != nullptr) add_c(run);
        write(run);
      }
    }
  }

 private:
  /// scale_add treats the parts alike when the factor is real, so this serves real rows too.
  using Pair = Complex<float>;
  /// Finished together: enough to overlap their loads of C, and few enough to fit in registers.
  static constexpr int kPairs = Config::kTileN % 64 == 0 ? 8 : Config::kTileN / 16;

  /// A thread's pairs in part of one row, eight columns apart.
  struct Run {
    int row;
    int col;
    int cols_left;
    Pair pairs[kPairs];

    /// Whether float `part` of pair j lies in D.
    MYGEMM_DEVICE bool has(int j, int part) const { return 8 * j + part < cols_left; }
  };

  MYGEMM_DEVICE const PairOutput& output() const { return setup_.output; }

  MYGEMM_DEVICE const std::uint32_t* peaks(const pieces::Packed& packed) const {
    return packed.ledger.peaks + (packed.entries > 1 ? job_.entry * packed.source_lines : 0);
  }

  MYGEMM_DEVICE void undo_scaling(Run& run) const {
    const float row_drop = pieces::fp16_drop(peaks(setup_.a.packed)[run.row]);
    const auto col_drop = [&](int j, int part) {
      const int line = (run.col + 8 * j + part) >> (output().is_complex ? 1 : 0);
      return pieces::fp16_drop(run.has(j, part) ? peaks(setup_.b.packed)[line] : 0);
    };
#pragma unroll
    for (int j = 0; j < kPairs; ++j) {
      Pair& pair = run.pairs[j];
      pair = {pair.real * row_drop * col_drop(j, 0), pair.imag * row_drop * col_drop(j, 1)};
    }
  }

  MYGEMM_DEVICE void scale(Run& run) const {
    const Pair alpha{output().alpha[0], output().alpha[1]};
    // The same test as in scale_add, made once for the run.
    if (alpha.imag == 0) {
#pragma unroll
      for (Pair& pair : run.pairs) pair = scale_add(Pair{alpha.real, 0}, pair, Pair{});
    } else {
#pragma unroll
      for (Pair& pair : run.pairs) pair = multiply_add(alpha, pair, Pair{});
    }
  }

  MYGEMM_DEVICE void add_c(Run& run) const {
    const Pair beta{output().beta[0], output().beta[1]};
    const float* c = output().c + output().c_strides.offset(job_.entry, run.row, run.col / 2);
#pragma unroll
    for (int j = 0; j < kPairs; ++j, c += 4 * output().c_strides.col) {
      const Pair value{run.has(j, 0) ? c[0] : 0, run.has(j, 1) ? c[output().c_second] : 0};
      run.pairs[j] = scale_add(beta, value, run.pairs[j]);
    }
  }

  MYGEMM_DEVICE void write(const Run& run) const {
    float* d = output().d + output().d_strides.offset(job_.output_entry, run.row, 0) + run.col;
    if (output().whole_pairs) {
#pragma unroll
      for (int j = 0; j < kPairs; ++j) {
        if (run.has(j, 0)) *reinterpret_cast<Pair*>(d + 8 * j) = run.pairs[j];
      }
    } else {
#pragma unroll
      for (int j = 0; j < kPairs; ++j) {
        if (run.has(j, 0)) d[8 * j] = run.pairs[j].real;
        if (run.has(j, 1)) d[8 * j + 1] = run.pairs[j].imag;
      }
    }
  }

  const PieceSetup& setup_;
  const Job& job_;
  int first_row_;
  int first_col_;
};

}  // namespace mygemm::wgmma
