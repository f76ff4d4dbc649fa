// What the host works out for the product of pieces.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "kernels/common/launch.h"
#include "kernels/pieces/launch.h"
#include "kernels/wgmma/setup.h"

namespace mygemm::wgmma {

struct PieceSource {
  CUtensorMap map;  ///< Set if the operand is read in place.
  pieces::Packed packed;
  bool multicast;  ///< Each block of the pair loads half of every stage, for both.
};

/// C and D as pairs of floats: two neighbours in a real row, or one complex number. Strides count
/// floats, and their `col` leads from one pair to the next.
struct PairOutput {
  const float* c;  ///< Null if C is not read.
  float* d;
  Strides c_strides;
  Strides d_strides;
  std::int64_t c_second;  ///< From a pair's first float to its second.
  int m;
  int n;  ///< In floats.
  float alpha[2];
  float beta[2];
  bool is_complex;
  bool whole_pairs;  ///< Each pair of D is one aligned vector.
};

struct PieceSetup {
  PieceSource a;
  PieceSource b;
  JobList jobs;
  PairOutput output;
};

PieceSetup prepare_pieces(const Launch& launch, const pieces::PackedPair& packed);

/// Multiplies what pieces::split has left in scratch memory.
void launch_pieces(const Launch& launch, const pieces::PackedPair& packed);

}  // namespace mygemm::wgmma
