// The main loop in which the Tensor Cores keep the whole sum.
//
// A main loop's `run` multiplies a job's steps into `sums`, releases each stage when it has been
// read, and passes the turn. What the instructions of one step are is up to a Step.
#pragma once

#include <cstdint>

#include "kernels/common/element.cuh"
#include "kernels/hopper/pipeline.cuh"
#include "kernels/hopper/setup.h"
#include "ptx/wgmma_8bit.cuh"
#include "ptx/wgmma_tf32.cuh"

namespace mygemm::hopper {

using layout::Major;

/// Where a Step's instructions find their operands. A main loop moves it on while one stage's
/// instructions run, which leaves nothing to work out before the next can start.
template <class Tile>
class StageDescriptors {
 public:
  /// From those of stage 0.
  MYGEMM_DEVICE StageDescriptors(std::uint64_t a, std::uint64_t b, Cursor<Tile> at) : a_(a), b_(b) {
    move_by(at.stage);
  }

  MYGEMM_DEVICE void advance(Cursor<Tile>& at) {
    at.advance();
    move_by(at.stage == 0 ? 1 - Tile::kStages : 1);
  }

 protected:
  std::uint64_t a_;
  std::uint64_t b_;

 private:
  MYGEMM_DEVICE void move_by(int stages) {
    a_ = layout::moved(a_, stages * static_cast<int>(sizeof(typename Tile::Stage)));
    b_ = layout::moved(b_, stages * static_cast<int>(sizeof(typename Tile::Stage)));
  }
};

/// The Step of two layout::WgmmaTile.
template <class Tile, DType kA, DType kB = kA, Major kMajorA = Major::k, Major kMajorB = Major::k>
class PlainStep : public StageDescriptors<Tile> {
 public:
  using Sum = typename Tile::Sum;
  static constexpr float kDrop = 1;  ///< What a sum must be multiplied by.

  MYGEMM_DEVICE explicit PlainStep(const Reader<Tile>& reader)
      : StageDescriptors<Tile>(
            tile_a().descriptor(ptx::shared_address(reader.pipeline.shared.stages[0].a) +
                                tile_a().offset(Tile::first_row(reader.warp), 0)),
            tile_b().descriptor(ptx::shared_address(reader.pipeline.shared.stages[0].b)),
            reader.at) {}

  /// Starts a stage's instructions, for the columns from `first_col` on that `sums` stand for.
  template <int kBlocks, int kCount>
  MYGEMM_DEVICE void issue(Sum (&sums)[kBlocks][kCount], int accumulate, int first_col = 0) const {
    // One instruction's sums must fit the registers that a thread has at launch, before any trade.
    constexpr int kCols = Tile::kRealigns && kCount > 96 ? kCount : 2 * kCount;
#pragma unroll
    for (int k = 0; k < Tile::kStepK; k += Tile::kStepK / layout::WgmmaTile::kInstructions) {
#pragma unroll
      for (int i = 0; i < kBlocks; ++i) {
#pragma unroll
        for (int col = 0; col < 2 * kCount; col += kCols) {
          multiply(reinterpret_cast<Sum(&)[kCols / 2]>(sums[i][col / 2]),
                   layout::moved(this->a_, tile_a().offset(i * kInstructionRows, k)),
                   layout::moved(this->b_, tile_b().offset(first_col + col, k)),
                   k > 0 ? 1 : accumulate);
        }
      }
    }
  }

 private:
  static constexpr int kBytes = layout::WgmmaTile::kDepthBytes / Tile::kStepK;

  static MYGEMM_DEVICE constexpr layout::WgmmaTile tile_a() { return {kMajorA, Tile::kM, kBytes}; }
  static MYGEMM_DEVICE constexpr layout::WgmmaTile tile_b() { return {kMajorB, Tile::kN, kBytes}; }

  template <int kCount>
  static MYGEMM_DEVICE void multiply(Sum (&sums)[kCount], std::uint64_t a, std::uint64_t b,
                                     int accumulate) {
    if constexpr (kBytes == 2) {
      ptx::wgmma<ElementOf<kA>, kMajorA == Major::mn, kMajorB == Major::mn>(sums, a, b, accumulate);
    } else if constexpr (kBytes == 1) {
      ptx::wgmma_8bit<kA, kB>(sums, a, b, accumulate);
    } else {
      ptx::wgmma_tf32(sums, a, b, accumulate);
    }
  }
};

/// Sums `steps` steps in the Tensor Cores.
template <class Tile, class Step>
MYGEMM_DEVICE void multiply_chain(Step& step, int steps, Reader<Tile>& reader, int lane,
                                  typename Tile::Sums& sums) {
  const Pipeline<Tile>& pipeline = reader.pipeline;
  int previous_stage = 0;
  int done = 0;
#pragma unroll 1
  do {
    pipeline.wait_full(reader.at);
    if (Tile::kAlternates && done == 0) reader.wait_for_turn();
    ptx::wgmma_fence();
    step.issue(sums, /*accumulate=*/done);
    ptx::wgmma_commit();
    if constexpr (Tile::kRealigns) {
      // Realigning lengthens a stage's round trip, so it is best to free the stage at once.
      ptx::wgmma_wait<0>();
      pipeline.release(reader.at.stage, lane);
    } else if (!Tile::kPromotes || done > 0) {
      // One group stays in flight, so the Tensor Cores never wait for this warp. The group before
      // it has then finished, and its stage is free.
      ptx::wgmma_wait<1>();
      pipeline.release(previous_stage, lane, done > 0);
    }
    previous_stage = reader.at.stage;
    step.advance(reader.at);
  } while (++done < steps);

  reader.pass_turn();
  ptx::wgmma_wait<0>();
#pragma unroll
  for (auto& row_block : sums) ptx::pin_registers(row_block);
  if (!Tile::kRealigns) pipeline.release(previous_stage, lane);
}

template <class Tile, DType kDType>
struct Direct {
  /// Operand order and sign are part of the instruction, so the loop exists up to four times.
  /// Choosing here rather than among kernels lets them share the store, which is most of the code.
  template <class Arguments>
  static MYGEMM_DEVICE void run(const Arguments& arguments, const Job& job, Reader<Tile>& reader,
                                typename Tile::Sums& sums) {
    const Setup& setup = arguments.setup;
    if constexpr (Tile::kMath == Math::half) {
      constexpr bool kGates = Tile::kOutputCols < Tile::kN;
      const bool a_is_k_major =
          (Tile::kIsGrouped && (kGates || Tile::kIsFused)) || setup.a.major == Major::k;
      const bool b_is_k_major = kGates || setup.b.major == Major::k;
      if (a_is_k_major && b_is_k_major) return run<kDType, Major::k, Major::k>(job, reader, sums);
      if (a_is_k_major) return run<kDType, Major::k, Major::mn>(job, reader, sums);
      // Lines that are cut along K are MN-major in both.
      if (b_is_k_major && !Tile::kIsGrouped)
        return run<kDType, Major::mn, Major::k>(job, reader, sums);
      run<kDType, Major::mn, Major::mn>(job, reader, sums);
    } else if constexpr (Tile::kMath == Math::int8) {
      setup.a.dtype == DType::i8 ? run<DType::i8>(job, reader, sums)
                                 : run<DType::u8>(job, reader, sums);
    } else {
      run<kDType>(job, reader, sums);
    }
  }

 private:
  template <DType kOperands, Major kMajorA = Major::k, Major kMajorB = Major::k>
  static MYGEMM_DEVICE void run(const Job& job, Reader<Tile>& reader, typename Tile::Sums& sums) {
#pragma unroll
    for (auto& row_block : sums) ptx::define_registers(row_block);
    PlainStep<Tile, kOperands, kOperands, kMajorA, kMajorB> step(reader);
    multiply_chain(step, job.steps, reader, ptx::fresh_lane(), sums);
  }
};

}  // namespace mygemm::hopper
