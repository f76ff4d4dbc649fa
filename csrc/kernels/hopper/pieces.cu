#include "kernels/hopper/pieces/kernel.cuh"

namespace mygemm::hopper {

void launch_pieces(const Launch& launch, const split_fp32::PackedPair& packed) {
  launch_piece_variant</*k8Bit=*/false>(launch, packed, prepare_pair_output(launch));
}

}  // namespace mygemm::hopper
