#include "kernels/wgmma/pieces/setup.h"
#include "kernels/wgmma/tensor_map.h"

namespace mygemm::wgmma {
namespace {

PieceSource source_of(const void* base, const layout::Lines& lines, const pieces::Packed& packed,
                      int tile_extent, bool multicast) {
  PieceSource source{{}, packed, multicast};
  if (packed.planes == nullptr) {
    const int box_lines = multicast ? tile_extent / 2 : tile_extent;
    source.map = encode_tensor_map(base, lines, {layout::PiecePlanes::kDepth, box_lines, true});
  }
  return source;
}

PairOutput output_of(const Problem& problem, const Operands& operands) {
  PairOutput output{};
  output.is_complex = is_complex(problem.dtype());
  const auto in_floats = [floats = output.is_complex ? 2 : 1](const Strides& strides) {
    return Strides{strides.batch * floats, strides.row * floats, strides.col * 2};
  };
  output.c = problem.has_c ? static_cast<const float*>(operands.c) : nullptr;
  output.d = static_cast<float*>(operands.d);
  output.c_strides = in_floats(problem.c.strides);
  output.d_strides = in_floats(problem.d.strides);
  output.c_second = output.is_complex ? 1 : problem.c.strides.col;
  output.m = static_cast<int>(problem.m);
  output.n = static_cast<int>(pieces::real_sizes(problem).n);
  output.alpha[0] = static_cast<float>(operands.alpha.real);
  output.beta[0] = static_cast<float>(operands.beta.real);
  if (output.is_complex) {
    output.alpha[1] = static_cast<float>(operands.alpha.imag);
    output.beta[1] = static_cast<float>(operands.beta.imag);
  }
  output.whole_pairs = problem.d.aligned && output.n % 2 == 0 && output.d_strides.row % 2 == 0 &&
                       output.d_strides.batch % 2 == 0;
  return output;
}

}  // namespace

PieceSetup prepare_pieces(const Launch& launch, const pieces::PackedPair& packed) {
  const Problem& problem = launch.problem;
  const Schedule& schedule = launch.schedule;
  const Variant variant = pieces::kVariants[schedule.variant].as_wgmma();
  Launch real = launch;
  real.problem = pieces::real_sizes(problem);
  return {source_of(launch.operands.a, layout::lines_of_a(problem), packed.a, variant.tile_m,
                    schedule.multicast == Multicast::a),
          source_of(launch.operands.b, layout::lines_of_b(problem), packed.b, variant.tile_n,
                    schedule.multicast == Multicast::b),
          list_jobs(real, divide(variant, real.problem, schedule, launch.queue.device)),
          output_of(problem, launch.operands)};
}

}  // namespace mygemm::wgmma
