// A large block that went back to the stream's own pool would be cut up for the user's tensors, and
// could then neither be lent again nor be freed. So large blocks are kept apart. The allocator
// files blocks by stream, and these are filed under a stream of their own on which nothing runs.
// They are still its cache: it frees them when the user's tensors need the room, and in
// empty_cache().
#ifdef MYGEMM_WITH_CUDA

#include "binding/scratch.h"

#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAMacros.h>
#include <c10/util/llvmMathExtras.h>

#include <array>
#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <utility>

#include "core/math.h"

namespace mygemm::binding {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

constexpr std::size_t kLargeBlockBytes = 16 << 20;

/// A failed request waits for the GPU and empties the allocator's cache. So it is remembered for a
/// while, in which calls ask for less from the start. Their bits are the same either way.
class Shortage {
 public:
  std::int64_t at_hand() const {
    const Clock::time_point until = until_;
    return until != Clock::time_point() && Clock::now() < until ? at_hand_.load()
                                                                : kMaxScratchBytes;
  }

  void note_failure(std::size_t bytes) {
    at_hand_ = static_cast<std::int64_t>(c10::llvm::PowerOf2Ceil(bytes) / 2);
    until_ = Clock::now() + std::chrono::seconds(1);
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::atomic<std::int64_t> at_hand_{0};
  std::atomic<Clock::time_point> until_{Clock::time_point()};
};

Shortage& shortage_on(int device) {
  static std::array<Shortage, C10_COMPILE_TIME_MAX_GPUS> shortages;
  return shortages.at(device);
}

/// Only the native allocator takes a stream for no more than a label, and only while its segments
/// are not expandable, in which case they do not fragment. A capture knows its own streams alone.
bool can_keep_apart() {
  return allocator::name() == "native" && !allocator::CUDAAllocatorConfig::expandable_segments() &&
         c10::cuda::currentStreamCaptureStatusMayInitCtx() == c10::cuda::CaptureStatus::None;
}

/// Each stream has its own label, since only work in one stream is sure not to overlap.
cudaStream_t label_for(int device, cudaStream_t stream) {
  static std::mutex mutex;
  static auto* const labels = new std::map<std::pair<int, cudaStream_t>, cudaStream_t>;
  const std::lock_guard<std::mutex> lock(mutex);
  cudaStream_t& label = (*labels)[{device, stream}];
  if (label == nullptr) C10_CUDA_CHECK(cudaStreamCreateWithFlags(&label, cudaStreamNonBlocking));
  return label;
}

/// Blocks come in few sizes, or a request that grows from call to call would leave many behind.
std::size_t block_bytes(std::size_t bytes) {
  constexpr std::size_t kWidestStep = 256 << 20;
  return smaller<std::size_t>(c10::llvm::PowerOf2Ceil(bytes), round_up(bytes, kWidestStep));
}

c10::DataPtr take_apart(std::size_t bytes, int device, cudaStream_t stream) {
  void* const address =
      allocator::raw_alloc_with_stream(block_bytes(bytes), label_for(device, stream));
  return {
      address, address, allocator::raw_delete, {c10::kCUDA, static_cast<c10::DeviceIndex>(device)}};
}

}  // namespace

std::int64_t CachedScratch::at_hand() const { return shortage_on(device_).at_hand(); }

void* CachedScratch::allocate(std::size_t bytes) {
  // A request for more than is at hand is the last, and a gap between tensors may be all there is.
  const bool apart =
      bytes > kLargeBlockBytes && bytes <= static_cast<std::size_t>(at_hand()) && can_keep_apart();
  try {
    block_ = apart ? take_apart(bytes, device_, stream_) : allocator::get()->allocate(bytes);
  } catch (const c10::OutOfMemoryError&) {
    shortage_on(device_).note_failure(bytes);
  }
  return block_.get();
}

}  // namespace mygemm::binding

#endif  // MYGEMM_WITH_CUDA
