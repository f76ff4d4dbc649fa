#include "kernels/wgmma/pieces/kernel.cuh"

namespace mygemm::wgmma {

void launch_pieces(const Launch& launch, const pieces::PackedPair& packed) {
  launch_piece_variant</*k8Bit=*/false>(launch, packed, prepare_pair_output(launch));
}

}  // namespace mygemm::wgmma
