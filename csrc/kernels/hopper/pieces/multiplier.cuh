// The main loops of the schemes: a warpgroup multiplies 64 rows of each stage.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/hopper/pieces/config.cuh"
#include "kernels/hopper/pipeline.cuh"
#include "kernels/prepare/split_fp32/range.cuh"
#include "layout/fed_tile.h"
#include "layout/wgmma_tile.h"
#include "ptx/warpgroup.cuh"
#include "ptx/wgmma_8bit.cuh"
#include "ptx/wgmma_tf32.cuh"

namespace mygemm::hopper {

template <class Config>
class PieceMultiplier {
 public:
  using Sums = typename Config::Sums;

  MYGEMM_DEVICE PieceMultiplier(const Block<Config>& block, int warp, int lane)
      : block_(block), warp_(warp), lane_(lane) {}

  /// Operand types are part of the instruction. Choosing among loops here, rather than among
  /// kernels, lets them share the epilogue, which is most of the code.
  MYGEMM_DEVICE void run(Sums& sums, const Job& job) {
    const int stages = job.steps * Config::kStagesPerStep;
    const PieceSetup& setup = block_.arguments.setup;
    if constexpr (kScheme == Scheme::int8) {
      setup.a.dtype == DType::i8 ? multiply_integers<DType::i8>(sums, stages)
                                 : multiply_integers<DType::u8>(sums, stages);
    } else if constexpr (kScheme == Scheme::fp8) {
      setup.a.dtype == DType::e4m3 ? multiply_fp8<DType::e4m3>(sums, stages)
                                   : multiply_fp8<DType::e5m2>(sums, stages);
    } else if constexpr (kScheme == Scheme::tf32) {
      setup.a.is_fed ? multiply_fed(sums, stages) : multiply_tf32(sums, stages);
    } else {
      multiply_in_short_sums(sums, stages);
    }
  }

 private:
  using Scheme = split_fp32::Scheme;
  using Planes = layout::TermPlanes;
  static constexpr Scheme kScheme = Config::kScheme;
  static constexpr int kLineBytes = Config::kPlanesA.line_bytes();

  MYGEMM_DEVICE const typename Config::Stage& stage() const {
    return block_.pipeline.shared.stages[at_.stage];
  }
  MYGEMM_DEVICE std::uint64_t descriptor_of_a() const {
    constexpr Planes kPlanes = Config::kPlanesA;
    return kPlanes.descriptor(ptx::shared_address(stage().a) +
                              warp_ / 4 * kPlanes.bytes(kInstructionRows));
  }
  MYGEMM_DEVICE std::uint64_t descriptor_of_b() const {
    constexpr Planes kPlanes = Config::kPlanesB;
    return kPlanes.descriptor(ptx::shared_address(stage().b));
  }

  /// Sums `stages` stages in the Tensor Cores. `issue(accumulate)` starts one stage's instructions.
  template <class Issue>
  MYGEMM_DEVICE void multiply(Sums& sums, int stages, Issue issue) {
    const Pipeline<Config>& pipeline = block_.pipeline;
    int previous_stage = 0;
    int done = 0;
    // bf16x6 sums one stage at a time, which leaves no loop.
    if constexpr (kScheme != Scheme::bf16x6) ptx::define_registers(sums);
#pragma unroll 1
    do {
      pipeline.wait_full(at_);
      ptx::wgmma_fence();
      issue(/*accumulate=*/done);
      ptx::wgmma_commit();
      // One group stays in flight. The group before it has then finished, and its stage is free.
      if (done > 0) {
        ptx::wgmma_wait<1>();
        pipeline.release(previous_stage, lane_);
      }
      previous_stage = at_.stage;
      at_.advance();
    } while (++done < stages);
    ptx::wgmma_wait<0>();
    ptx::pin_registers(sums);
    pipeline.release(previous_stage, lane_);
  }

  /// The smallest products go first, while the sum is too small for their bits to be cut off.
  ///
  /// A product of unlike pieces shares its instruction with its mirror image, and within an
  /// instruction the order of terms does not matter. So A and B are treated alike, and a matrix
  /// times its own transpose comes out exactly symmetric. For that, B's pieces lie in falling
  /// order.
  MYGEMM_DEVICE void multiply_pieces(Sums& sums, int stages) {
    multiply(sums, stages, [&](int accumulate) {
      using Piece = std::conditional_t<kScheme == Scheme::bf16x6, __nv_bfloat16, __half>;
      constexpr Planes kA = Config::kPlanesA;
      constexpr Planes kB = Config::kPlanesB;
      constexpr int kChunks = kLineBytes / kVectorBytes;
      const std::uint64_t a = descriptor_of_a();
      const std::uint64_t b = descriptor_of_b();
      const auto issue = [&](std::uint64_t of_a, std::uint64_t of_b) {
        ptx::wgmma<Piece, false, false>(sums, of_a, of_b, accumulate);
        accumulate = 1;
      };
      const auto multiply_alone = [&](int term_a, int term_b) {
#pragma unroll
        for (int chunk = 0; chunk < kChunks; chunk += 2) {
          issue(kA.pair(a, term_a, chunk, kA.terms),
                kB.pair(b, kB.terms - 1 - term_b, chunk, kB.terms));
        }
      };
#pragma unroll
      for (int order = larger(kA.terms, kB.terms) - 1; order >= 0; --order) {
        if constexpr (kA.terms != kB.terms) {
          multiply_alone(smaller(order, kA.terms - 1), smaller(order, kB.terms - 1));
        } else {
#pragma unroll
          for (int chunk = 0; chunk < kChunks && order > 0; ++chunk) {
            issue(kA.pair(a, 0, chunk, order), kB.pair(b, kB.terms - 1 - order, chunk, order));
          }
          if (order % 2 == 0) multiply_alone(order / 2, order / 2);
        }
      }
    });
  }

  MYGEMM_DEVICE void multiply_tf32(Sums& sums, int stages) {
    multiply(sums, stages, [&](int accumulate) {
      const std::uint64_t a = descriptor_of_a();
      const std::uint64_t b = descriptor_of_b();
#pragma unroll
      for (int byte = 0; byte < kLineBytes; byte += Planes::kInstructionBytes) {
        ptx::wgmma_tf32(sums, layout::moved(a, byte), layout::moved(b, byte),
                        byte > 0 ? 1 : accumulate);
      }
    });
  }

  /// The Tensor Cores truncate their sum at every instruction, which would add up to a drift. So
  /// they sum only a stage or two, and CUDA cores, which round, add up those short sums while the
  /// other consumer has the Tensor Cores. There is time for one instruction a sum and no more:
  /// compensated summation would cost a quarter of the speed.
  MYGEMM_DEVICE void multiply_in_short_sums(Sums& sums, int stages) {
    constexpr int kChain = kScheme == Scheme::bf16x6 ? 1 : 2;
    constexpr float kLift =
        kScheme == Scheme::bf16x6 ? split_fp32::kBf16Lift * split_fp32::kBf16Lift : 1;
    static_assert(Config::kStagesPerStep % kChain == 0);
#pragma unroll
    for (float& sum : sums) sum = 0;
#pragma unroll 1
    for (; stages > 0; stages -= kChain) {
      Sums part;
      multiply_pieces(part, kChain);
#pragma unroll
      for (int i = 0; i < Config::kTileN / 2; ++i) sums[i] = fmaf(part[i], 1 / kLift, sums[i]);
    }
  }

  /// A's registers are in use until a stage's instructions end, so none stays in flight. While this
  /// consumer loads the next, the other has the Tensor Cores.
  MYGEMM_DEVICE void multiply_fed(Sums& sums, int stages) {
    using Tile = layout::FedTile;
    constexpr int kInstructions = kLineBytes / Planes::kInstructionBytes;
    constexpr int kDepth = Planes::kDepth / kInstructions;
    const int row = Tile::row(warp_, lane_);
    const int offsets[] = {Tile::offset(row, lane_ % 4), Tile::offset(row, lane_ % 4 + 4)};
    int done = 0;
    ptx::define_registers(sums);
#pragma unroll 1
    do {
      block_.pipeline.wait_full(at_);
      std::uint32_t fragments[kInstructions][4];
#pragma unroll
      for (int i = 0; i < kInstructions; ++i) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const uint2 rows = *reinterpret_cast<const uint2*>(
              stage().a + Tile::offset(0, i * kDepth) + offsets[half]);
          fragments[i][2 * half] = rows.x;
          fragments[i][2 * half + 1] = rows.y;
        }
        ptx::pin_registers(fragments[i]);
      }
      const std::uint64_t b = descriptor_of_b();
      ptx::wgmma_fence();
#pragma unroll
      for (int i = 0; i < kInstructions; ++i) {
        ptx::wgmma_tf32(sums, fragments[i], layout::moved(b, i * Planes::kInstructionBytes),
                        i > 0 ? 1 : done);
      }
      ptx::wgmma_commit();
      ptx::wgmma_wait<0>();
      block_.pipeline.release(at_.stage, lane_);
      at_.advance();
    } while (++done < stages);
    ptx::pin_registers(sums);
  }

  /// Starts one stage of 8-bit values, for the columns from `col` on that `sums` stand for.
  template <DType kA, DType kB, class Sum, int kCount>
  MYGEMM_DEVICE void issue_8_bit(Sum (&sums)[kCount], int col, int accumulate) const {
    const std::uint64_t a = descriptor_of_a();
    const std::uint64_t b = descriptor_of_b();
#pragma unroll
    for (int byte = 0; byte < kLineBytes; byte += Planes::kInstructionBytes) {
      ptx::wgmma_8bit<kA, kB>(sums, layout::moved(a, byte),
                              layout::moved(b, col * kLineBytes + byte), byte > 0 ? 1 : accumulate);
    }
  }

  template <DType kDType>
  MYGEMM_DEVICE void multiply_integers(Sums& sums, int stages) {
    multiply(sums, stages,
             [&](int accumulate) { issue_8_bit<kDType, kDType>(sums, 0, accumulate); });
  }

  /// The Tensor Cores keep only about 14 bits of an fp8 sum, so each stage is a short sum.
  template <DType kA>
  MYGEMM_DEVICE void multiply_fp8(Sums& sums, int stages) {
#pragma unroll
    for (float& sum : sums) sum = 0;
    const bool b_is_e4m3 = block_.arguments.setup.b.dtype == DType::e4m3;
    if constexpr (Config::kTileN <= 64) {
      b_is_e4m3 ? add_two_at_a_time<kA, DType::e4m3>(sums, stages)
                : add_two_at_a_time<kA, DType::e5m2>(sums, stages);
    } else {
      b_is_e4m3 ? add_in_turns<kA, DType::e4m3>(sums, stages)
                : add_in_turns<kA, DType::e5m2>(sums, stages);
    }
  }

  template <DType kA, DType kB, int kCount>
  MYGEMM_DEVICE void start_short_sum(float (&part)[kCount], int col) const {
    ptx::wgmma_fence();
    issue_8_bit<kA, kB>(part, col, /*accumulate=*/0);
    ptx::wgmma_commit();
  }

  template <int kPending, int kCount>
  static MYGEMM_DEVICE void add_short_sum(Sums& sums, float (&part)[kCount], int col) {
    ptx::wgmma_wait<kPending>();
    ptx::pin_registers(part);
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[col / 2 + i] += part[i];
  }

  /// There are registers for one short sum of 128 columns. The other consumer's lasts just long
  /// enough to hide this one's additions, so the ring is tended while its own instructions run.
  template <DType kA, DType kB>
  MYGEMM_DEVICE void add_in_turns(Sums& sums, int stages) {
    constexpr int kCols = 128;
    const Pipeline<Config>& pipeline = block_.pipeline;
    int previous_stage = -1;
    pipeline.wait_full(at_);
#pragma unroll 1
    do {
      float part[kCols / 2];
#pragma unroll
      for (int col = 0; col < Config::kTileN; col += kCols) {
        start_short_sum<kA, kB>(part, col);
        if (col == 0) pipeline.release(previous_stage, lane_, previous_stage >= 0);
        if (col + kCols == Config::kTileN) {
          previous_stage = at_.stage;
          at_.advance();
          if (stages > 1) pipeline.wait_full(at_);
        }
        add_short_sum<0>(sums, part, col);
      }
    } while (--stages > 0);
    pipeline.release(previous_stage, lane_);
  }

  /// A narrow tile's time is the latency of its stages, and it has registers to overlap them.
  template <DType kA, DType kB>
  MYGEMM_DEVICE void add_two_at_a_time(Sums& sums, int stages) {
    const Pipeline<Config>& pipeline = block_.pipeline;
    const auto start = [&](Sums& part) {
      const int stage = at_.stage;
      pipeline.wait_full(at_);
      start_short_sum<kA, kB>(part, 0);
      at_.advance();
      return stage;
    };
    Sums first;
    Sums second;
#pragma unroll 1
    for (; stages >= 2; stages -= 2) {
      const int first_stage = start(first);
      const int second_stage = start(second);
      add_short_sum<1>(sums, first, 0);
      pipeline.release(first_stage, lane_);
      add_short_sum<0>(sums, second, 0);
      pipeline.release(second_stage, lane_);
    }
    if (stages == 1) {
      const int stage = start(first);
      add_short_sum<0>(sums, first, 0);
      pipeline.release(stage, lane_);
    }
  }

  const Block<Config>& block_;
  int warp_;
  int lane_;
  typename Pipeline<Config>::Position at_;
};

}  // namespace mygemm::hopper
