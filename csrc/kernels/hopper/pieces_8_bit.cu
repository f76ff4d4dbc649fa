#include "kernels/hopper/pieces/kernel.cuh"

namespace mygemm::hopper {

void launch_8_bit(const Launch& launch) {
  launch_piece_variant</*k8Bit=*/true>(launch, {}, prepare_byte_output(launch),
                                       scaled::Epilogue::of(launch.problem, launch.operands));
}

}  // namespace mygemm::hopper
