// The main loop in which the Tensor Cores sum only a step or two, and CUDA cores add up those short
// sums in float32.
//
// The Tensor Cores truncate their sum at every instruction, which over a long K of split float32
// would add up to a drift; of an fp8 sum they keep only about 14 bits. There is time for one
// instruction a sum and no more: compensated summation would cost a quarter of the speed. That one
// is a multiply-add, which also applies block scales.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/hopper/mainloop/direct.cuh"
#include "kernels/hopper/mainloop/trim.cuh"
#include "kernels/hopper/scales.cuh"
#include "kernels/prepare/split_fp32/range.cuh"

namespace mygemm::hopper {

/// The Step of two layout::TermPlanes, in which six products cost the loads of three.
template <class Tile>
class TermStep : public StageDescriptors<Tile> {
 public:
  static constexpr bool kIsFp16 = Tile::kMath == Math::fp16x3;
  static constexpr float kDrop = kIsFp16 ? 1 : 1 / (split_fp32::kBf16Lift * split_fp32::kBf16Lift);

  MYGEMM_DEVICE explicit TermStep(const Reader<Tile>& reader)
      : StageDescriptors<Tile>(Planes{Tile::kTermsOfA}.descriptor(
                                   ptx::shared_address(reader.pipeline.shared.stages[0].a) +
                                   Planes{Tile::kTermsOfA}.bytes(Tile::first_row(reader.warp))),
                               Planes{Tile::kTermsOfB}.descriptor(
                                   ptx::shared_address(reader.pipeline.shared.stages[0].b)),
                               reader.at) {}

  /// The smallest products go first, while the sum is too small for their bits to be cut off.
  ///
  /// A product of unlike terms shares its instruction with its mirror image, and within an
  /// instruction the order does not matter. So A and B are treated alike, and a matrix times its
  /// own transpose comes out exactly symmetric. For that, B's terms lie in falling order.
  MYGEMM_DEVICE void issue(typename Tile::Sums& sums, int accumulate) const {
    constexpr Planes kA{Tile::kTermsOfA};
    constexpr Planes kB{Tile::kTermsOfB};
    const std::uint64_t a = this->a_;
    const std::uint64_t b = this->b_;
    const auto multiply = [&](std::uint64_t of_a, std::uint64_t of_b) {
      using Term = std::conditional_t<kIsFp16, __half, __nv_bfloat16>;
      ptx::wgmma<Term, false, false>(sums[0], of_a, of_b, accumulate);
      accumulate = 1;
    };
    const auto multiply_alone = [&](int term_a, int term_b) {
#pragma unroll
      for (int chunk = 0; chunk < Planes::kChunks; chunk += 2) {
        multiply(kA.pair(a, term_a, chunk, kA.terms),
                 kB.pair(b, kB.terms - 1 - term_b, chunk, kB.terms));
      }
    };
#pragma unroll
    for (int order = larger(kA.terms, kB.terms) - 1; order >= 0; --order) {
      if constexpr (kA.terms != kB.terms) {
        multiply_alone(smaller(order, kA.terms - 1), smaller(order, kB.terms - 1));
      } else {
#pragma unroll
        for (int chunk = 0; chunk < Planes::kChunks && order > 0; ++chunk) {
          multiply(kA.pair(a, 0, chunk, order), kB.pair(b, kB.terms - 1 - order, chunk, order));
        }
        if (order % 2 == 0) multiply_alone(order / 2, order / 2);
      }
    }
  }

 private:
  using Planes = layout::TermPlanes;
};

template <class Tile>
class Promoted {
 public:
  using Sums = typename Tile::Sums;
  static_assert(Tile::kRowBlocks == 1);

  template <class Arguments>
  static MYGEMM_DEVICE void run(const Arguments& arguments, const Job& job, Reader<Tile>& reader,
                                Sums& sums) {
#pragma unroll
    for (float& sum : sums[0]) sum = 0;
    if constexpr (Tile::kHasTerms) {
      add_up(TermStep<Tile>(reader), arguments, job, reader, sums);
      if constexpr (Tile::kMath == Math::fp16x3)
        undo_lifts(arguments.a, arguments.b, job, reader.warp, sums);
    } else if (Tile::kQuantizes || arguments.setup.a.dtype == DType::e4m3) {
      add_up_fp8<DType::e4m3>(arguments, job, reader, sums);
    } else {
      add_up_fp8<DType::e5m2>(arguments, job, reader, sums);
    }
  }

 private:
  template <DType kA, class Arguments>
  static MYGEMM_DEVICE void add_up_fp8(const Arguments& arguments, const Job& job,
                                       Reader<Tile>& reader, Sums& sums) {
    Tile::kQuantizes || arguments.setup.b.dtype == DType::e4m3
        ? add_up(PlainStep<Tile, kA, DType::e4m3>(reader), arguments, job, reader, sums)
        : add_up(PlainStep<Tile, kA, DType::e5m2>(reader), arguments, job, reader, sums);
  }

  /// Something must keep the Tensor Cores busy while a consumer adds.
  template <class Step, class Arguments>
  static MYGEMM_DEVICE void add_up(Step step, const Arguments& arguments, const Job& job,
                                   Reader<Tile>& reader, Sums& sums) {
    const int lane = ptx::fresh_lane();
    if constexpr (Tile::kConsumersPerTile == 1) {
      static_assert(!Tile::kTrims);
      add_two_at_a_time(step, job.steps, reader, lane, sums);
    } else if constexpr (Tile::kHasTerms) {
      add_chains(step, job.steps, reader, lane, sums);
    } else {
      add_by_halves(step, job.steps, Trimmer<Tile>(arguments.scheduler, job), reader, lane, sums);
    }
  }

  /// The one factor of all short sums, where there are no block scales.
  template <class Step>
  struct Drop {
    MYGEMM_DEVICE float operator[](int /*sum*/) const { return Step::kDrop; }
  };

  template <class Step>
  static MYGEMM_DEVICE auto factors_of([[maybe_unused]] const Reader<Tile>& reader,
                                       [[maybe_unused]] int stage, [[maybe_unused]] int lane) {
    if constexpr (Tile::kHasBlockScales) {
      return StageScales<Tile>(reader, stage, lane);
    } else {
      return Drop<Step>{};
    }
  }

  template <class Factors, int kCount>
  static MYGEMM_DEVICE void add(float (&part)[1][kCount], const Factors& factors, Sums& sums,
                                int first_col = 0) {
    ptx::pin_registers(part[0]);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      float& sum = sums[0][first_col / 2 + i];
      sum = ::fmaf(part[0][i], factors[first_col / 2 + i], sum);
    }
  }

  /// The other consumer's products last long enough to hide everything, if the two take turns. Left
  /// alone they can fall into step, and then both add while the Tensor Cores wait.
  template <class Step>
  static MYGEMM_DEVICE void add_chains(Step step, int steps, Reader<Tile>& reader, int lane,
                                       Sums& sums) {
    constexpr int kChain = Step::kIsFp16 ? Tile::kUnitSteps : 1;
#pragma unroll 1
    for (; steps > 0; steps -= kChain) {
      Sums part;
      if constexpr (kChain > 1) ptx::define_registers(part[0]);
      multiply_chain(step, kChain, reader, lane, part);
      add(part, Drop<Step>{}, sums);
    }
  }

  /// There are registers for one short sum of up to 128 columns. The other consumer's lasts just
  /// long enough to hide this one's additions, so the pipeline is tended while its own instructions
  /// run.
  template <class Step>
  static MYGEMM_DEVICE void add_by_halves(Step step, int steps, Trimmer<Tile> trimmer,
                                          Reader<Tile>& reader, int lane, Sums& sums) {
    constexpr int kCols = Tile::kN > 128 ? Tile::kN / 2 : Tile::kN;
    const Pipeline<Tile>& pipeline = reader.pipeline;
    int previous_stage = -1;
    pipeline.wait_full(reader.at);
    const auto read_factors = [&] { return factors_of<Step>(reader, reader.at.stage, lane); };
    // A scale for each column would take too many registers to be read a step ahead.
    constexpr bool kReadsAhead = Tile::kColsPerScale > 1;
    auto next_factors = read_factors();
#pragma unroll 1
    do {
      const auto factors = kReadsAhead ? next_factors : read_factors();
      trimmer.trim(pipeline.shared.stages[reader.at.stage]);
      float part[1][kCols / 2];
#pragma unroll
      for (int col = 0; col < Tile::kN; col += kCols) {
        ptx::wgmma_fence();
        step.issue(part, /*accumulate=*/0, col);
        ptx::wgmma_commit();
        if (col == 0) pipeline.release(previous_stage, lane, previous_stage >= 0);
        if (col + kCols == Tile::kN) {
          previous_stage = reader.at.stage;
          step.advance(reader.at);
          if (steps > 1) {
            pipeline.wait_full(reader.at);
            if (kReadsAhead) next_factors = read_factors();
          }
        }
        ptx::wgmma_wait<0>();
        add(part, factors, sums, col);
      }
    } while (--steps > 0);
    pipeline.release(previous_stage, lane);
  }

  /// A consumer that has its tile to itself overlaps its own short sums.
  template <class Step>
  static MYGEMM_DEVICE void add_two_at_a_time(Step step, int steps, Reader<Tile>& reader, int lane,
                                              Sums& sums) {
    const auto start = [&](Sums& part) {
      const int stage = reader.at.stage;
      reader.pipeline.wait_full(reader.at);
      ptx::wgmma_fence();
      step.issue(part, /*accumulate=*/0);
      ptx::wgmma_commit();
      step.advance(reader.at);
      if (--steps == 0) reader.pass_turn();
      return stage;
    };
    const auto finish = [&](Sums& part, int stage, auto pending) {
      const auto factors = factors_of<Step>(reader, stage, lane);
      ptx::wgmma_wait<decltype(pending)::value>();
      reader.pipeline.release(stage, lane);
      add(part, factors, sums);
    };
    Sums first;
    Sums second;
#pragma unroll 1
    while (steps >= 2) {
      const int first_stage = start(first);
      const int second_stage = start(second);
      finish(first, first_stage, std::integral_constant<int, 1>{});
      finish(second, second_stage, std::integral_constant<int, 0>{});
    }
    if (steps == 1) finish(first, start(first), std::integral_constant<int, 0>{});
  }

  /// fp16x3 has scaled each row of A and column of B to fit float16's range.
  static MYGEMM_DEVICE void undo_lifts(const split_fp32::Packed& a, const split_fp32::Packed& b,
                                       const Job& job, int warp, Sums& sums) {
    const auto drop = [&](const split_fp32::Packed& packed, int mn) {
      return split_fp32::fp16_drop(
          packed.peak(job.entry, smaller(mn >> packed.row_shift, packed.source_extent - 1)));
    };
    const int lane = ptx::fresh_lane();
    const int row = job.row + warp * kWarpRows + lane / 4;
    const float of_rows[] = {drop(a, row), drop(a, row + 8)};
#pragma unroll
    for (int i = 0; i < Tile::kN / 2; ++i) {
      sums[0][i] =
          sums[0][i] * of_rows[i / 2 % 2] * drop(b, job.col + i / 4 * 8 + lane % 4 * 2 + i % 2);
    }
  }
};

}  // namespace mygemm::hopper
