// Finishes four neighbouring sums of a tile. The common epilogue can always do that, but it finds
// each quad's place and kind anew, in about a hundred instructions, and a consumer warp has no
// other warp to hide them under. So the usual outputs, with no C, take a short cut to the same
// bits.
#pragma once

#include <cstdint>

#include "kernels/wgmma/warp_output.cuh"

namespace mygemm::wgmma {

using Quad = Vector<float, 4>;

template <class Config>
class QuadWriter {
 public:
  MYGEMM_DEVICE explicit QuadWriter(const WarpOutput<Config>& output)
      : output_(output),
        origin_(output.epilogue().d_strides.offset(output.job.output_entry, output.job.row,
                                                   output.job.col)) {}

  /// `row` and `col` are within the tile, or past it, in which case nothing is written.
  MYGEMM_DEVICE void write(Quad quad, int row, int col) const {
    using Element = typename Config::Element;
    const Epilogue<Element>& e = output_.epilogue();
    if (row >= output_.rows_from(output_.job.row) || col >= output_.cols()) return;
    const Quads kind = output_.arguments.setup.quads;
    if (kind == Quads::any) {
      e.store(output_.job.output_entry, output_.job.row + row, output_.job.col + col, quad);
      return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) quad[i] = e.scale(quad[i]);
    if (kind == Quads::fp32_vectors) {
      *reinterpret_cast<Quad*>(static_cast<float*>(e.d) + origin_ + row * e.d_strides.row + col) =
          quad;
    } else if (kind == Quads::narrow_vectors) {
      Element* d = static_cast<Element*>(e.d) + origin_ + row * e.d_strides.row + col;
      *reinterpret_cast<Vector<Element, 4>*>(d) = convert_each<Element>(quad);
    } else {
      Element* d = static_cast<Element*>(e.d) + origin_ + col * e.d_strides.col + row;
#pragma unroll
      for (int i = 0; i < 4; ++i, d += e.d_strides.col) {
        if (i == 0 || col + i < output_.cols()) *d = convert<Element>(quad[i]);
      }
    }
  }

 private:
  const WarpOutput<Config>& output_;
  std::int64_t origin_;
};

}  // namespace mygemm::wgmma
