#include "runtime/passes.h"

#include <type_traits>

#include "kernels/launch.h"

namespace mygemm::runtime {

template <class Step>
void run_step(const Step& step, const Device& device, cudaStream_t stream) {
  // The others follow a product of ours, which allows a dependent launch.
  bool starts_early = !std::is_same_v<Step, SortStep> && !std::is_same_v<Step, ScaleStep> &&
                      !std::is_same_v<Step, DecodeStep>;
  passes::launch(step, {device, stream, &starts_early});
}

template void run_step(const SortStep&, const Device&, cudaStream_t);
template void run_step(const GateStep&, const Device&, cudaStream_t);
template void run_step(const GateBackwardStep&, const Device&, cudaStream_t);
template void run_step(const CombineStep&, const Device&, cudaStream_t);
template void run_step(const SoftmaxStep&, const Device&, cudaStream_t);
template void run_step(const ScaleStep&, const Device&, cudaStream_t);
template void run_step(const DecodeStep&, const Device&, cudaStream_t);
template void run_step(const QuantizeStep&, const Device&, cudaStream_t);
template void run_step(const QuantizeGateStep&, const Device&, cudaStream_t);

}  // namespace mygemm::runtime
