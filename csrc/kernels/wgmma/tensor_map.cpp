#include "kernels/wgmma/tensor_map.h"

#include <cudaTypedefs.h>

#include <stdexcept>
#include <string>

#include "kernels/common/launch.h"

namespace mygemm::wgmma {
namespace {

/// Fetched through the runtime, so that the library loads on machines with no driver.
PFN_cuTensorMapEncodeTiled_v12000 find_encoder() {
  void* function = nullptr;
  check_cuda(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                              cudaEnableDefault, nullptr),
             "look up cuTensorMapEncodeTiled");
  if (function == nullptr) {
    throw std::runtime_error("mygemm: this CUDA driver has no cuTensorMapEncodeTiled");
  }
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

CUtensorMapDataType type_of(int element_bytes) {
  if (element_bytes == 4) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  return element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT8;
}

CUtensorMapSwizzle swizzle_of(const Box& box, int element_bytes) {
  if (!box.swizzled) return CU_TENSOR_MAP_SWIZZLE_NONE;
  const int line_bytes = box.line_elements * element_bytes;
  if (line_bytes == 128) return CU_TENSOR_MAP_SWIZZLE_128B;
  return line_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_32B;
}

/// The encoder needs a current context, which a thread that has made no other CUDA call lacks.
void bind_context() {
  int device = 0;
  check_cuda(cudaGetDevice(&device), "find the current device");
  check_cuda(cudaSetDevice(device), "bind this thread to the device");
}

}  // namespace

CUtensorMap encode_tensor_map(const void* base, const layout::Lines& lines, const Box& box) {
  static const PFN_cuTensorMapEncodeTiled_v12000 encoder = find_encoder();

  const auto wide = [](std::int64_t value) { return static_cast<cuuint64_t>(value); };
  const cuuint64_t sizes[] = {wide(lines.length), wide(lines.count), wide(lines.entries)};
  const std::int64_t entry_stride = lines.entries == 1 ? lines.pitch : lines.entry_stride;
  const cuuint64_t strides[] = {wide(lines.pitch * lines.element_bytes),
                                wide(entry_stride * lines.element_bytes)};
  const cuuint32_t box_sizes[] = {static_cast<cuuint32_t>(box.line_elements),
                                  static_cast<cuuint32_t>(box.lines), 1};
  const cuuint32_t steps[] = {1, 1, 1};

  const CUtensorMapDataType type = type_of(lines.element_bytes);
  const CUtensorMapSwizzle swizzle = swizzle_of(box, lines.element_bytes);

  CUtensorMap map;
  const auto encode = [&] {
    return encoder(&map, type, 3, const_cast<void*>(base), sizes, strides, box_sizes, steps,
                   CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                   CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CUresult status = encode();
  if (status == CUDA_ERROR_INVALID_CONTEXT) {
    bind_context();
    status = encode();
  }
  if (status != CUDA_SUCCESS) {
    throw std::runtime_error("mygemm: the driver refused a tensor map of " +
                             std::to_string(lines.count) + " lines of " +
                             std::to_string(lines.length) + " with pitch " +
                             std::to_string(lines.pitch) + ": error " + std::to_string(status));
  }
  return map;
}

}  // namespace mygemm::wgmma
