// Finishes four neighbouring sums of a tile. The common epilogue can always do that, but it finds
// each quad's place and kind anew, in about a hundred instructions, and a consumer warp has no
// other warp to hide them under. So the usual outputs, with no C, take a short cut to the same
// bits.
#pragma once

#include <cstdint>

#include "kernels/hopper/warp_output.cuh"

namespace mygemm::hopper {

using Quad = Vector<float, 4>;

/// Calls `run(write)`, where `write(quad, row, col)` takes a place within the tile, or past it, in
/// which case nothing is written. The caller's loop is thus compiled once for each kind of output.
template <class Config, class Loop>
MYGEMM_DEVICE void with_quad_writer(const WarpOutput<Config>& output, Loop run) {
  using Element = typename Config::Element;
  const Epilogue<Element>& e = output.epilogue();
  const Job& job = output.job;
  const int rows = output.rows_from(job.row);
  const int cols = output.cols();
  const std::int64_t origin = e.d_strides.offset(job.output_entry, job.row, job.col);
  const auto run_scaled = [&](auto store) {
    run([&](Quad quad, int row, int col) {
#pragma unroll
      for (int i = 0; i < 4; ++i) quad[i] = e.scale(quad[i]);
      if (row < rows && col < cols) store(quad, row, col);
    });
  };

  const Quads kind = output.arguments.setup.quads;
  if (kind == Quads::narrow_column_major) {
    run_scaled([&](const Quad& quad, int row, int col) {
      Element* d = static_cast<Element*>(e.d) + origin + col * e.d_strides.col + row;
#pragma unroll
      for (int i = 0; i < 4; ++i, d += e.d_strides.col) {
        if (i == 0 || col + i < cols) *d = convert<Element>(quad[i]);
      }
    });
  } else if (kind == Quads::narrow_vectors) {
    run_scaled([&](const Quad& quad, int row, int col) {
      Element* d = static_cast<Element*>(e.d) + origin + row * e.d_strides.row + col;
      *reinterpret_cast<Vector<Element, 4>*>(d) = convert_each<Element>(quad);
    });
  } else if (kind == Quads::fp32_vectors) {
    run_scaled([&](const Quad& quad, int row, int col) {
      *reinterpret_cast<Quad*>(static_cast<float*>(e.d) + origin + row * e.d_strides.row + col) =
          quad;
    });
  } else {
    run([&](const Quad& quad, int row, int col) {
      if (col < cols) e.store(job.output_entry, job.row + row, job.col + col, quad);
    });
  }
}

}  // namespace mygemm::hopper
