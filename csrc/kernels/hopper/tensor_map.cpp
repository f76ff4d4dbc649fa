#include "kernels/hopper/tensor_map.h"

#include <stdexcept>
#include <string>

#include "kernels/common/driver.h"
#include "layout/groups.h"

namespace mygemm::hopper {
namespace {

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

}  // namespace

CUtensorMap encode_tensor_map(const void* base, const layout::Lines& lines, const Box& box,
                              bool ragged) {
  static const auto encode =
      driver_function<PFN_cuTensorMapEncodeTiled_v12000>("cuTensorMapEncodeTiled");

  const auto wide = [](std::int64_t value) { return static_cast<cuuint64_t>(value); };
  const cuuint64_t sizes[] = {wide(lines.length), wide(ragged ? layout::kRaggedLines : lines.count),
                              wide(ragged ? lines.count + 1 : lines.entries),
                              wide(layout::kRaggedLines + 1)};
  const std::int64_t pitch = lines.pitch * lines.element_bytes;
  const cuuint64_t strides[] = {
      wide(pitch), wide(lines.entries == 1 ? pitch : lines.entry_stride * lines.element_bytes),
      wide(layout::kRaggedWrap - pitch)};
  const cuuint32_t box_sizes[] = {static_cast<cuuint32_t>(box.line_elements),
                                  static_cast<cuuint32_t>(box.lines), 1, 1};
  const cuuint32_t steps[] = {1, 1, 1, 1};

  const CUtensorMapDataType type = type_of(lines.element_bytes);
  const CUtensorMapSwizzle swizzle = swizzle_of(box, lines.element_bytes);

  CUtensorMap map;
  const CUresult status =
      encode(&map, type, ragged ? 4 : 3, const_cast<void*>(base), sizes, strides, box_sizes, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw std::runtime_error("mygemm: the driver refused a tensor map of " +
                             std::to_string(lines.count) + " lines of " +
                             std::to_string(lines.length) + " with pitch " +
                             std::to_string(lines.pitch) + ": error " + std::to_string(status));
  }
  return map;
}

}  // namespace mygemm::hopper
