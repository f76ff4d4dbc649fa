// A lane's share of 16 rows of an operand by one step of K: how it is loaded, and multiplied.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/common/numeric.cuh"
#include "layout/mma_fragment.h"
#include "ptx/capability.cuh"
#include "ptx/ldmatrix.cuh"
#include "ptx/mma.cuh"

namespace mygemm::mma {

template <class Config>
struct Stage {
  unsigned char a[Config::kTileM * Config::kTileK * sizeof(typename Config::Element)];
  unsigned char b[Config::kTileN * Config::kTileK * sizeof(typename Config::Element)];
};

template <class Element>
using Register = std::conditional_t<sizeof(Element) == 8, Element, std::uint32_t>;

template <class Element>
using Fragment = Register<Element>[layout::kQuadrants];

/// Reads the fragments of one warp's rows from the tiles that Copier lays out.
template <class Element, class Copier, layout::Side kSide>
class FragmentReader {
  using Tile = layout::SwizzledTile;

 public:
  MYGEMM_DEVICE FragmentReader(int first_mn, int lane, int first_k = 0) {
    constexpr Tile tile = Copier::tile();
    offset_ = tile.offset_of(first_mn, first_k) ^
              (tile.suits_ldmatrix() ? layout::ldmatrix_offset(tile, kSide, lane)
                                     : layout::element_offset(tile, kSide, lane, 0));
  }

  /// Fragment `index` of the warp's rows, at step `step` of the tile in `stage`.
  MYGEMM_DEVICE void read(Fragment<Element>& to, const unsigned char* stage, int index,
                          int step) const {
    constexpr Tile tile = Copier::tile();
    const int origin =
        tile.offset_of(index * layout::kFragmentExtent, step * layout::step_depth(sizeof(Element)));
    if constexpr (!tile.suits_ldmatrix()) {
#pragma unroll
      for (int i = 0; i < layout::kQuadrants; ++i) {
        const int quadrant = origin ^ layout::element_offset(tile, kSide, 0, i);
        to[i] =
            *reinterpret_cast<const Register<Element>*>(stage + Tile::combine(offset_, quadrant));
      }
    } else if constexpr (tile.k_major) {
      ptx::ldmatrix(to, stage + Tile::combine(offset_, origin));
    } else if constexpr (!tile.interleaved()) {
      ptx::ldmatrix_transposed(to, stage + Tile::combine(offset_, origin));
    } else {
      // Each register arrives with two rows by two steps of K. The even bytes of two registers are
      // four steps of one row, and the odd bytes those of the next.
      Fragment<Element> pairs;
      ptx::ldmatrix_transposed(pairs, stage + Tile::combine(offset_, origin));
#pragma unroll
      for (int i = 0; i < layout::kQuadrants; ++i) {
        const int first = 2 * layout::k_half(kSide, i);
        to[i] = __byte_perm(pairs[first], pairs[first + 1],
                            layout::mn_half(kSide, i) == 0 ? 0x6420 : 0x7531);
      }
    }
  }

 private:
  int offset_;
};

/// Makes a loaded fragment fit to multiply. Only float32 needs anything: the Tensor Core truncates
/// it to tf32, so adding half a unit of tf32 first makes that a rounding. Unlike an integer
/// addition this leaves Inf and NaN alone, and unlike cvt it needs no predicate for each value to
/// wait on.
template <class Element>
MYGEMM_DEVICE void round_fragment(Fragment<Element>& fragment) {
  if constexpr (std::is_same_v<Element, float>) {
#pragma unroll
    for (std::uint32_t& bits : fragment) {
      const float power_of_two = __uint_as_float(bits & 0xFF800000U);
      bits = __float_as_uint(::fmaf(power_of_two, 0x1p-11F, __uint_as_float(bits)));
    }
  }
}

/// Adds all of fragment `a` times half of a fragment of B to 16 x 8 sums.
template <class Element>
MYGEMM_DEVICE void multiply(Accumulator<Element> (&sums)[4], const Register<Element>* a,
                            const Register<Element>* b) {
  constexpr bool kIsHalf = std::is_same_v<Element, __half>;
  constexpr bool kIsDouble = std::is_same_v<Element, double>;
  constexpr bool kIsSigned = std::is_same_v<Element, std::int8_t>;
  if constexpr (ptx::kCodeCapability >= (kIsDouble ? 90 : 80)) {
    if constexpr (kIsHalf) {
      ptx::mma_m16n8k16_f16(sums, a, b);
    } else if constexpr (std::is_same_v<Element, __nv_bfloat16>) {
      ptx::mma_m16n8k16_bf16(sums, a, b);
    } else if constexpr (std::is_same_v<Element, float>) {
      ptx::mma_m16n8k8_tf32(sums, a, b);
    } else if constexpr (kIsDouble) {
      ptx::mma_m16n8k8_f64(sums, a, b);
    } else if constexpr (kIsSigned) {
      ptx::mma_m16n8k32_s8(sums, a, b);
    } else {
      ptx::mma_m16n8k32_u8(sums, a, b);
    }
  } else if constexpr (kIsHalf) {
    // Older GPUs have instructions of a half or a quarter of the size, with the same quadrants.
    ptx::mma_m16n8k8_f16(sums, a, b);
    ptx::mma_m16n8k8_f16(sums, a + 2, b + 1);
  } else if constexpr (kIsDouble || sizeof(Element) == 1) {
#pragma unroll
    for (int i = 0; i < layout::kQuadrants; ++i) {
      Accumulator<Element>* const row = sums + 2 * layout::mn_half(layout::Side::a, i);
      const Register<Element>* const b_half = b + layout::k_half(layout::Side::a, i);
      if constexpr (kIsDouble) {
        ptx::mma_m8n8k4_f64(row, a + i, b_half);
      } else if constexpr (kIsSigned) {
        ptx::mma_m8n8k16_s8(row, a + i, b_half);
      } else {
        ptx::mma_m8n8k16_u8(row, a + i, b_half);
      }
    }
  }
}

}  // namespace mygemm::mma
