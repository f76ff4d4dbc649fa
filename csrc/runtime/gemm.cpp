// Carries out a plan: for each panel, prepare the operands, multiply, reduce.
#include "runtime/gemm.h"

#include <cstdint>
#include <stdexcept>
#include <string>

#include "core/math.h"
#include "kernels/hopper/pieces/setup.h"
#include "kernels/hopper/tail.h"
#include "kernels/launch.h"
#include "kernels/prepare/bytes/spec.h"
#include "kernels/prepare/split_fp32/launch.h"
#include "planner/steps.h"
#include "runtime/plan_cache.h"

namespace mygemm::runtime {
namespace {

/// Moves a matrix's start to one of its elements.
template <class Pointer>
void move_start(Matrix& matrix, Pointer& address, std::int64_t entry, std::int64_t row,
                std::int64_t col) {
  const std::int64_t bytes = matrix.strides.offset(entry, row, col) * size_of(matrix.dtype);
  if (bytes == 0) return;
  address = const_cast<char*>(static_cast<const char*>(address)) + bytes;
  matrix.aligned = matrix.aligned && bytes % kVectorBytes == 0;
}

/// Moves all of a product's operands to the part that starts at one output. The sizes stay.
void move_start(Launch& part, std::int64_t entry, std::int64_t row, std::int64_t col) {
  Problem& problem = part.problem;
  move_start(problem.a, part.operands.a, entry, row, 0);
  move_start(problem.b, part.operands.b, entry, 0, col);
  if (problem.has_c) move_start(problem.c, part.operands.c, entry, row, col);
  move_start(problem.d, part.operands.d, entry, row, col);
  if (problem.scale_a == Scale::vector) part.operands.scale_a += row;
  if (problem.scale_b == Scale::vector) part.operands.scale_b += col;
}

#ifdef MYGEMM_WITH_WGMMA
void launch_wgmma(const Launch& launch) {
  hopper::launch(launch);
  if (!launch.schedule.tail) return;
  if (const auto tail = hopper::tail_of(launch.problem, launch.schedule, launch.queue.device)) {
    Launch rest{tail->problem, launch.operands, tail->schedule, launch.queue};
    move_start(rest, 0, tail->row, tail->col);
    hopper::launch(rest);
  }
}

void launch_in_pieces(const Launch& launch, char* packed_a, char* packed_b) {
  if (size_of(launch.problem.dtype()) == 1) return hopper::launch_8_bit(launch);
  const split_fp32::PackedPair packed = split_fp32::split(launch, packed_a, packed_b);
  hopper::launch_pieces(launch, packed);
  split_fp32::repair(launch, packed);
}
#endif

void launch_naive(const Launch& launch) {
  launch.problem.scaled() ? scaled::launch_naive(launch) : naive::launch(launch);
}

void launch_family(Family family, const Launch& launch, [[maybe_unused]] char* packed_a,
                   [[maybe_unused]] char* packed_b) {
  // clang-format off
  switch (family) {
    case Family::naive: return launch_naive(launch);
    case Family::tiled: return tiled::launch(launch);
    case Family::tiny:  return tiny::launch(launch);
    case Family::gemv:  return gemv::launch(launch);
    case Family::outer: return outer::launch(launch);
    case Family::wmma:  return wmma::launch(launch);
    case Family::mma:   return mma::launch(launch);
    case Family::mma_outer: return mma_outer::launch(launch);
    case Family::mma_fp32: return mma_fp32::launch(launch);
#ifdef MYGEMM_WITH_WGMMA
    case Family::wgmma: return launch_wgmma(launch);
    case Family::pieces: return launch_in_pieces(launch, packed_a, packed_b);
#else
    default: break;
#endif
  }
  // clang-format on
  throw std::logic_error("mygemm: the planner chose a family that is not in this build");
}

/// A null address leaves that operand where it is.
void pack_operands(const Launch& panel, char* packed_a, char* packed_b) {
  if (!is_16_bit_float(panel.problem.dtype())) return bytes::launch(panel, packed_a, packed_b);
  pack::Copy copy_a;
  pack::Copy copy_b;
  if (packed_a != nullptr) copy_a = {panel.operands.a, layout::lines_of_a(panel.problem), packed_a};
  if (packed_b != nullptr) copy_b = {panel.operands.b, layout::lines_of_b(panel.problem), packed_b};
  pack::launch(copy_a, copy_b, panel.queue);
}

/// The product of one position of bytes, which has partial sums of its own.
Launch at_position(int position, int positions, Launch lowest) {
  const Problem& problem = lowest.problem;
  const std::int64_t sums = problem.batch * lowest.schedule.splits * problem.d.strides.batch;
  Operands& operands = lowest.operands;
  operands.b = static_cast<const char*>(operands.b) + (positions - 1 - position) * problem.k;
  operands.d = static_cast<std::int32_t*>(operands.d) + position * sums;
  lowest.problem = bytes::product_at(position, problem);
  return lowest;
}

/// `below` is how far the panel's first output lies below the diagonal of D.
void run_panel(const Launch& panel, std::int64_t below, const Plan& plan, char* scratch) {
  const planner::ScratchParts parts = planner::scratch_parts(panel.problem, plan);
  char* const packed_a = scratch;
  char* const packed_b = packed_a + static_cast<std::int64_t>(parts.packed_a);
  char* const partial_sums = packed_b + static_cast<std::int64_t>(parts.packed_b);
  const int positions = planner::positions(panel.problem, plan);
  const bool packs_a = planner::copies_a(panel.problem, plan);
  const bool packs_b = planner::copies_b(panel.problem, plan);
  const bool reduces = planner::ends_in_reduce(panel.problem, plan);

  Launch product = panel;
  product.problem = planner::kernel_problem(panel.problem, plan);
  if (packs_a) product.operands.a = packed_a;
  if (packs_b) product.operands.b = packed_b;
  if (reduces) {
    product.operands.d = partial_sums;
    product.operands.alpha = kOne;
  }

  if (packs_a || packs_b) {
    pack_operands(panel, packs_a ? packed_a : nullptr, packs_b ? packed_b : nullptr);
  }
  if (planner::converts(panel.problem, plan)) {
    product.operands = conversion::launch(
        {panel.problem, product.operands, panel.schedule, panel.queue}, packed_a, packed_b);
  }
  if (positions == 1) {
    launch_family(plan.family, product, packed_a, packed_b);
  } else {
    for (int position = 0; position < positions; ++position) {
      launch_family(plan.family, at_position(position, positions, product), nullptr, nullptr);
    }
  }
  if (plan.mirror) return reduce::launch_mirrored(panel, partial_sums, below);
  if (reduces) reduce::launch(panel, partial_sums, positions);
}

/// Each panel of K after the first adds to what the ones before it have left in D.
void run_k_major(Launch panel, std::int64_t below, const Plan& plan, char* scratch) {
  Problem& problem = panel.problem;
  const Activation activation = problem.activation;
  std::int64_t left = problem.k;
  while (true) {
    problem.k = smaller(plan.panel_k, left);
    problem.activation = problem.k == left ? activation : Activation::none;
    run_panel(panel, below, plan, scratch);
    left -= problem.k;
    if (left == 0) return;
    move_start(problem.a, panel.operands.a, 0, 0, problem.k);
    move_start(problem.b, panel.operands.b, 0, problem.k, 0);
    problem.c = problem.d;
    problem.has_c = true;
    panel.operands.c = panel.operands.d;
    panel.operands.beta = kOne;
  }
}

/// Panels follow each other in the stream, so all can use the same scratch memory.
void run(const Launch& whole, const Plan& plan, char* scratch) {
  for (std::int64_t entry = 0; entry < whole.problem.batch; entry += plan.panel_batch) {
    for (std::int64_t row = 0; row < whole.problem.m; row += plan.panel_m) {
      const std::int64_t end = plan.mirror ? row + 1 : whole.problem.n;
      for (std::int64_t col = 0; col < end; col += plan.panel_n) {
        Launch panel = whole;
        Problem& problem = panel.problem;
        problem.batch = smaller(plan.panel_batch, problem.batch - entry);
        problem.m = smaller(plan.panel_m, problem.m - row);
        problem.n = smaller(plan.panel_n, problem.n - col);
        move_start(panel, entry, row, col);
        run_k_major(panel, row - col, plan, scratch);
      }
    }
  }
}

/// Changes the decision until its scratch memory can be had, and returns that.
void* find_scratch(const Problem& problem, Options options, const Context& context,
                   Decision& decision) {
  while (decision.plan.scratch_bytes > 0) {
    const std::int64_t bytes = decision.plan.scratch_bytes;
    if (void* scratch = context.scratch->allocate(static_cast<std::size_t>(bytes))) return scratch;
    if (bytes <= options.scratch_at_hand) {
      options.scratch_at_hand = smaller(context.scratch->at_hand(), bytes - 1);
    } else if (context.deterministic || options.batch_invariant || decision.plan.mirror) {
      throw NoScratch("there is no room for " + std::to_string(bytes) +
                      " bytes of scratch memory, and with less the result's bits would differ");
    } else {
      options.scratch_limit = 0;
    }
    decision = decide(problem, options, context);
  }
  return nullptr;
}

}  // namespace

void gemm(const Problem& problem, const Operands& operands, const Options& options,
          const Context& context) {
  Options allowed = options;
  if (context.scratch == nullptr) {
    allowed.scratch_limit = 0;
  } else {
    allowed.scratch_limit = smaller(options.scratch_limit, kMaxScratchBytes);
    allowed.scratch_at_hand = context.scratch->at_hand();
  }
  Decision decision = decide(problem, allowed, context);
  if (problem.empty()) return;
  void* const scratch = find_scratch(problem, allowed, context, decision);

  const Plan& plan = decision.plan;
  const Problem folded = planner::fold_batch(problem);
  run({plan.transpose ? folded.transposed() : folded,
       plan.transpose ? operands.transposed() : operands,
       plan.schedule,
       {decision.device, context.stream}},
      plan, static_cast<char*>(scratch));
}

}  // namespace mygemm::runtime
