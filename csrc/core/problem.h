// The one problem that every operator reduces to: D = epilogue(A * B, C), batched. A Problem holds
// no address and no value, so a plan made for it serves every call of that shape.
#pragma once

#include <cstdint>

#include "core/dtype.h"
#include "core/macros.h"
#include "core/quantized.h"

namespace mygemm {

/// The largest batch, M, N or K. Element offsets are 64-bit, so a matrix may hold more than this.
inline constexpr std::int64_t kMaxExtent = (std::int64_t{1} << 31) - 1;

/// The largest for a kernel whose 32-bit positions may run a few tiles past the edge.
inline constexpr std::int64_t kMaxTiledExtent = kMaxExtent - 1024;

/// The widest load or store, in bytes, and the alignment that TMA asks for.
inline constexpr int kVectorBytes = 16;

/// In elements, never negative. Zero repeats an entry, a row or a column: that is how a bias, or a
/// matrix shared by a batch, is described.
struct Strides {
  std::int64_t batch = 0;
  std::int64_t row = 0;
  std::int64_t col = 0;

  MYGEMM_HOST_DEVICE constexpr std::int64_t offset(std::int64_t entry, std::int64_t i,
                                                   std::int64_t j) const {
    return entry * batch + i * row + j * col;
  }

  MYGEMM_HOST_DEVICE constexpr Strides transposed() const { return {batch, col, row}; }
};

/// How a batch of matrices lies in memory.
struct Matrix {
  DType dtype = DType::f32;
  Strides strides;
  bool aligned = true;       ///< The first element's address is a multiple of kVectorBytes.
  bool just_packed = false;  ///< And so in L2, as far as it fits.
  /// B may be a quantised weight, whose scales are Operands::scale_b. The members above then
  /// describe its values, as a 16-bit K-major matrix.
  Quantization quantization{};

  constexpr bool is_quantized() const { return quantization.format != WeightFormat::none; }
  constexpr Matrix transposed() const {
    return {dtype, strides.transposed(), aligned, just_packed, quantization};
  }
};

/// Only for products that are summed in float32. It is applied before the result is rounded.
enum class Activation : std::uint8_t { none, relu, gelu, gelu_tanh, silu };

/// Which float32 factors an operand of a scaled product has. A line is a row of A or a column of B.
enum class Scale : std::uint8_t {
  none,
  whole,   ///< One for all of it.
  vector,  ///< One for each line. They are neighbours in memory.
  // Only 8-bit floats have block scales, and then both operands do. They belong to the sum, not to
  // the epilogue. Blocks start at multiples of their side, whatever the groups are.
  line_blocks,    ///< One for each kScaleBlock of K in each line: 1 x 128.
  square_blocks,  ///< One for each kScaleBlock of K in as many lines: 128 x 128.
};

inline constexpr int kScaleBlock = 128;

constexpr bool is_in_blocks(Scale scale) { return scale >= Scale::line_blocks; }

/// What is known about the product.
enum class Structure : std::uint8_t {
  dense,
  gram,       ///< B is the transpose of A. C may be anything.
  hermitian,  ///< B is its conjugate transpose.
  symmetric,  ///< The caller vouches that A * B and C are. D's lower triangle serves both halves.
};

/// The axis that Operands::offsets cut into groups. The batch then counts the groups, and the
/// matrices that have that axis are shared by all: their batch stride is 0.
///
/// Group g ends at the largest of the offsets up to its own, kept within the axis, and starts where
/// the one before it ends. The rows or columns of D past the last group are zeros.
enum class Cut : std::uint8_t { none, m, n, k };

/// What becomes of a sum. kernels/epilogue/functors.cuh has the code.
enum class EpilogueKind : std::uint8_t {
  /// D = activation(alpha * A * B + beta * C). C and D each have the operands' dtype or its
  /// accumulator's.
  linear,
  /// D = A * B * scale_a * scale_b + C. The operands are int8 or each an 8-bit float, and C and D
  /// each float16, bfloat16 or float32. The batch is 1, unless it counts groups of 8-bit floats,
  /// which have no C.
  scaled,
  /// D = activation(A * B) * (A * Up), all in one 16-bit float. Up has B's strides, and B counts as
  /// aligned only if both are.
  ///
  /// Or A and D are e4m3 in line blocks, B is e4m3 in square blocks, and the factors are bfloat16.
  /// N is then a multiple of kScaleBlock, and Up's scales follow B's as if it were more columns.
  gated,
  /// The backward pass of `gated`, where A * B is the gradient of H = activation(gate) * up. D = H,
  /// and the factors that it keeps are the gradients of gate and up. If it is grouped, all three
  /// are multiplied by the row's value, and a patch's one value is the sum of A * B times H.
  /// It and those below always have extras.
  gate_backward,
  /// D = exp(A * B + C - origin), in bfloat16, and 0 in the row's target column. The origin is the
  /// row's value or, where that would come near overflow, the patch's largest logit. A patch's two
  /// values are its origin and its sum. D's rows may be written up to a multiple of kVectorBytes.
  exponential,
};

/// A patch of a row is this many of its columns.
inline constexpr int kPatchCols = 64;

/// C may be exactly D, with the same address, dtype and strides. They share no memory otherwise.
struct Problem {
  std::int64_t batch = 1;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  Matrix a;            ///< m x k
  Matrix b;            ///< k x n
  Matrix c;            ///< m x n; read only if has_c
  Matrix d;            ///< m x n; no two of its elements share an address
  bool has_c = false;  ///< False when beta is 0, so that a NaN in C does not reach D.
  Structure structure = Structure::dense;
  EpilogueKind epilogue = EpilogueKind::linear;
  Activation activation = Activation::none;
  Scale scale_a = Scale::none;
  Scale scale_b = Scale::none;
  bool complex_factors = false;  ///< Alpha or beta has an imaginary part.
  /// Of a grouped product, whose dtype is a real float. Its C is a bias for each group: one row or,
  /// if N is cut, one column. It has no activation unless it is gated.
  Cut cut = Cut::none;
  /// Along the axis that is cut, place i of A lies at Operands::gather[i].
  bool gathers_a = false;
  /// It also stores, in Operands::factors, what the backward pass needs: the argument of the
  /// activation and, if it is gated, A * Up.
  bool keeps_factors = false;

  constexpr DType dtype() const { return a.dtype; }
  /// One operand is bfloat16 and the other float32, as are C and D.
  constexpr bool is_mixed() const { return size_of(a.dtype) != size_of(b.dtype); }
  /// The dtype whose rules the product follows.
  constexpr DType compute_dtype() const { return is_mixed() ? DType::f32 : a.dtype; }

  constexpr bool scaled() const { return epilogue == EpilogueKind::scaled; }
  constexpr bool gated() const { return epilogue == EpilogueKind::gated; }
  /// Whether it writes more than D. Only the Hopper kernel can, and only in one launch.
  constexpr bool has_extras() const {
    return keeps_factors || epilogue > EpilogueKind::gated || is_8_bit_float(d.dtype);
  }
  constexpr bool has_block_scales() const { return is_in_blocks(scale_a); }
  constexpr bool quantized() const { return a.is_quantized() || b.is_quantized(); }
  /// 0 unless it is quantised.
  constexpr int weight_bits() const {
    return !quantized() ? 0 : has_4_bits((a.is_quantized() ? a : b).quantization.format) ? 4 : 8;
  }
  constexpr bool grouped() const { return cut != Cut::none; }
  constexpr bool empty() const { return batch == 0 || m == 0 || n == 0; }

  /// The size of the axis that is cut.
  constexpr std::int64_t cut_extent() const { return cut == Cut::m ? m : cut == Cut::n ? n : k; }

  /// The same memory, seen as D' = B' * A'. A must not be gathered.
  constexpr Problem transposed() const {
    Problem result = *this;
    result.m = n;
    result.n = m;
    result.a = b.transposed();
    result.b = a.transposed();
    result.c = c.transposed();
    result.d = d.transposed();
    result.scale_a = scale_b;
    result.scale_b = scale_a;
    result.cut = cut == Cut::m ? Cut::n : cut == Cut::n ? Cut::m : cut;
    return result;
  }
};

}  // namespace mygemm
