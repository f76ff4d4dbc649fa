// What the host works out for the product of pieces.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "kernels/hopper/setup.h"
#include "kernels/launch.h"
#include "kernels/prepare/split_fp32/launch.h"

namespace mygemm::hopper {

/// How a block loads its part of one operand's tile: from planes, or else in place through a map.
struct PieceSource {
  CUtensorMap map;
  split_fp32::Packed packed;
  DType dtype;
  bool multicast;  ///< Each block of the pair loads half of every stage, for both.
  bool batched;
  // The rest is for an operand that is read in place.
  bool is_fed;  ///< It runs along M, and its stages are a layout::FedTile.
  bool read_once;
  bool takes_turns;  ///< Instead of a lookahead, cluster c fetches stage c.
  int boxes;         ///< Fewer than fill the tile if the whole operand is narrower.
  int box_lines;     ///< Likewise.
  int bytes;         ///< What arrives in one stage, from both blocks.
  int lookahead;     ///< Stages that are fetched into L2 before the first load.
};

struct PieceSetup {
  PieceSource a;
  PieceSource b;
  JobList jobs;
  int next_kernel_stage;  ///< The next kernel may start once this stage is being loaded.
};

/// How rows of 4-byte results lie, and so how they are written.
enum class Words : std::uint8_t {
  skewed,    ///< A row may start anywhere.
  sectors,   ///< Every row starts a sector, and ends with a whole pair.
  streamed,  ///< The same, in a D so large that it should not push the operands out of L2.
};

/// C and D as pairs of floats: two neighbours in D's memory, or one complex number. Strides and
/// columns count floats.
struct PairOutput {
  const float* c;  ///< Null if C is not read.
  float* d;
  Strides c_strides;
  Strides d_strides;
  std::int64_t c_second;  ///< From a pair's first float to its second.
  int m;
  int n;
  float alpha[2];
  float beta[2];
  Activation activation;
  bool is_complex;
  bool column_major;  ///< A pair lies down a column, and is one aligned vector.
  Words words;
};

/// What an 8-bit product needs beside its scaled::Epilogue.
struct ByteOutput {
  CUtensorMap map_d;    ///< Set if by_tma.
  std::uint32_t alpha;  ///< For an int32 D.
  bool by_tma;
  bool outgrows_l2;
  Words words;
};

PieceSetup prepare_pieces(const Launch& launch, const split_fp32::PackedPair& packed);
PairOutput prepare_pair_output(const Launch& launch);
ByteOutput prepare_byte_output(const Launch& launch);

/// Multiplies what split_fp32::split has left in scratch memory.
void launch_pieces(const Launch& launch, const split_fp32::PackedPair& packed);

/// Multiplies 8-bit operands where they lie.
void launch_8_bit(const Launch& launch);

}  // namespace mygemm::hopper
