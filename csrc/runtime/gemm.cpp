// Carries out a plan: for each panel, prepare the operands, multiply, finish.
#include "runtime/gemm.h"

#include <cstdint>
#include <stdexcept>
#include <string>

#include "core/math.h"
#include "kernels/hopper/variants.h"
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
  address = moved(address, bytes);
  matrix.aligned = matrix.aligned && bytes % kVectorBytes == 0;
}

/// From an operand's first scale to that of a line, which is a multiple of kScaleBlock.
std::int64_t scale_offset(Scale scale, const Strides& strides, std::int64_t line) {
  if (!is_in_blocks(scale)) return scale == Scale::vector ? line : 0;
  return (scale == Scale::square_blocks ? line / kScaleBlock : line) * strides.row;
}

/// Moves all of a product's operands to the part that starts at one output. The sizes stay.
void move_start(Launch& part, std::int64_t entry, std::int64_t row, std::int64_t col) {
  Problem& problem = part.problem;
  move_start(problem.a, part.operands.a, entry, row, 0);
  move_start(problem.b, part.operands.b, entry, 0, col);
  if (problem.has_c) move_start(problem.c, part.operands.c, entry, row, col);
  move_start(problem.d, part.operands.d, entry, row, col);
  part.operands.scale_a += scale_offset(problem.scale_a, part.operands.scale_strides_a, row);
  part.operands.scale_b += scale_offset(problem.scale_b, part.operands.scale_strides_b, col);
}

void launch_family(Family family, const Launch& launch) {
  // clang-format off
  switch (family) {
    case Family::naive:     return naive::launch(launch);
    case Family::tiled:     return tiled::launch(launch);
    case Family::tiny:      return tiny::launch(launch);
    case Family::gemv:      return gemv::launch(launch);
    case Family::outer:     return outer::launch(launch);
    case Family::wmma:      return wmma::launch(launch);
    case Family::mma:       return mma::launch(launch);
    case Family::mma_outer: return mma_outer::launch(launch);
    case Family::mma_fp32:  return mma_fp32::launch(launch);
    case Family::mma_direct: return mma_direct::launch(launch);
    case Family::wgmma:
#ifdef MYGEMM_WITH_WGMMA
      return hopper::launch(launch, {});
#else
      break;
#endif
  }
  // clang-format on
  throw std::logic_error("mygemm: the planner chose a family that is not in this build");
}

/// In the next two, a null address leaves that operand where it is.
void pack_operands(const Launch& panel, void* copy_a, void* copy_b) {
  if (!is_16_bit_float(panel.problem.dtype())) return bytes::launch(panel, copy_a, copy_b);
  pack::Copy a;
  pack::Copy b;
  if (copy_a != nullptr) a = {panel.operands.a, layout::lines_of_a(panel.problem), copy_a};
  if (copy_b != nullptr) b = {panel.operands.b, layout::lines_of_b(panel.problem), copy_b};
  pack::launch(a, b, panel.queue);
}

/// `source` is `product` before its operands are split.
void multiply_split([[maybe_unused]] Launch source, [[maybe_unused]] const Launch& product,
                    [[maybe_unused]] void* copy_a, [[maybe_unused]] void* copy_b) {
#ifdef MYGEMM_WITH_WGMMA
  const hopper::Variant& variant = hopper::kVariants[product.schedule.variant];
  const split_fp32::PackedPair terms = split_fp32::split(
      source, variant.scheme().value_or(split_fp32::Scheme::tf32), copy_a, copy_b);
  hopper::launch(product, terms);
  if (!variant.has_terms()) return;
  source.schedule.splits = source.schedule.scratch_slices();
  split_fp32::repair(
      source, terms,
      variant.form == hopper::Form::triangle && source.problem.structure == Structure::symmetric);
#endif
}

/// Where a pass of `product` leaves its sums.
void* sums_of(int pass, const Launch& product) {
  const Matrix& sums = product.problem.d;
  return moved(product.operands.d, pass * product.problem.batch *
                                       product.schedule.scratch_slices() * sums.strides.batch *
                                       size_of(sums.dtype));
}

void multiply_bytes(const Launch& lowest, const Plan& plan) {
  for (int position = 0; position < plan.passes; ++position) {
    Launch product = lowest;
    product.problem = bytes::product_at(position, lowest.problem);
    product.operands.b = moved(lowest.operands.b, (plan.passes - 1 - position) * lowest.problem.k);
    product.operands.d = sums_of(position, lowest);
    launch_family(plan.family, product);
  }
}

/// Prepares the operands and runs the kernel. `source` is before_finish of a panel, and `seen` its
/// kernel_problem.
void multiply(const Launch& source, const Problem& seen, const Plan& plan, char* scratch) {
  void* const copy_a = plan.prepare_a == Prepare::none ? nullptr : scratch;
  void* const copy_b = plan.prepare_b == Prepare::none ? nullptr : scratch + plan.scratch_b;
  Launch product{seen, source.operands, source.schedule, source.queue};
  if (copy_a != nullptr) product.operands.a = copy_a;
  if (copy_b != nullptr) product.operands.b = copy_b;
  switch (plan.prepare()) {
    case Prepare::none:
      break;
    case Prepare::pack:
      pack_operands(source, copy_a, copy_b);
      break;
    case Prepare::convert:
      conversion::launch(source, copy_a, copy_b);
      break;
    case Prepare::bytes:
      bytes::launch(source, copy_a, copy_b);
      return multiply_bytes(product, plan);
    case Prepare::split_fp32:
      return multiply_split(source, product, copy_a, copy_b);
  }
  launch_family(plan.family, product);
}

/// `below` is how far the panel's first output lies below the diagonal of D.
void run_panel(const Launch& panel, std::int64_t below, const Plan& plan, char* scratch) {
  const Problem seen = planner::kernel_problem(panel.problem, plan);
  if (plan.finish == Finish::none) return multiply(panel, seen, plan, scratch);

  char* const sums = scratch + plan.scratch_sums;
  Launch source = panel;
  source.problem = planner::before_finish(panel.problem, plan);
  source.operands.d = sums;
  source.operands.alpha = kOne;
  multiply(source, seen, plan, scratch);
  if (panel.problem.gated() && plan.passes == 2) {
    const void*& weight = plan.transpose ? source.operands.a : source.operands.b;
    weight = moved(weight, source.operands.to_up);
    source.operands.d = sums_of(1, source);
    multiply(source, seen, plan, scratch);
  }
  plan.finish == Finish::mirror ? reduce::launch_mirrored(panel, sums, below)
                                : reduce::launch(panel, sums, plan.passes);
}

/// Each panel of K after the first adds to what the ones before it have left in D.
void run_k_panels(Launch panel, std::int64_t below, const Plan& plan, char* scratch) {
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
      const std::int64_t end = plan.finish == Finish::mirror ? row + 1 : whole.problem.n;
      for (std::int64_t col = 0; col < end; col += plan.panel_n) {
        Launch panel = whole;
        Problem& problem = panel.problem;
        problem.batch = smaller(plan.panel_batch, problem.batch - entry);
        problem.m = smaller(plan.panel_m, problem.m - row);
        problem.n = smaller(plan.panel_n, problem.n - col);
        move_start(panel, entry, row, col);
        run_k_panels(panel, row - col, plan, scratch);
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
    } else if (context.deterministic || options.batch_invariant ||
               decision.plan.finish == Finish::mirror ||
               problem.structure == Structure::symmetric || problem.gated()) {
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
  bool starts_early = plan.starts_early;
  run({plan.transpose ? folded.transposed() : folded,
       plan.transpose ? operands.transposed() : operands,
       plan.schedule,
       {decision.device, context.stream, &starts_early}},
      plan, static_cast<char*>(scratch));
}

}  // namespace mygemm::runtime
