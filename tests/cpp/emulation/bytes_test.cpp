#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "buffer.h"
#include "kernels/launch.h"
#include "kernels/prepare/bytes/spec.h"
#include "product.h"

namespace mygemm::emulation {
namespace {

constexpr std::int64_t kBatch = 2;

/// Cuts one operand both as A and as B, each into just enough memory.
void expect_planes(DType dtype, std::int64_t lines, std::int64_t k, Placement placement) {
  const int size = size_of(dtype);
  const Buffer source(dtype, kBatch, lines, k, placement);
  const auto byte = [&](std::int64_t line, std::int64_t at, int position) -> std::uint8_t& {
    const std::int64_t offset = source.matrix().strides.offset(line / lines, line % lines, at);
    return static_cast<std::uint8_t*>(source.data())[offset * size + position];
  };
  for (std::int64_t i = 0; i < kBatch * lines * k * size; ++i) {
    byte(i / size / k, i / size % k, static_cast<int>(i % size)) = i % 251 + 1;
  }

  const Problem problem{kBatch, lines, lines, k, source.matrix(), source.matrix().transposed(),
                        {},     {}};
  const auto bytes = static_cast<std::int64_t>(bytes::scratch_bytes(layout::lines_of_a(problem)));
  std::vector<std::uint8_t> a(bytes, 0xff);
  std::vector<std::uint8_t> b(bytes, 0xff);
  bytes::launch({problem, {source.data(), source.data()}, {}, {device(), nullptr}}, a.data(),
                b.data());

  const std::int64_t length = bytes::plane_length(k);
  for (std::int64_t i = 0; i < bytes; ++i) {
    const std::int64_t line = i / length / size;
    const auto plane = static_cast<int>(i / length % size);
    const std::int64_t at = i % length;
    ASSERT_EQ(a[i], at < k ? byte(line, at, plane) : 0) << "byte " << i << " of A";
    ASSERT_EQ(b[i], at < k ? byte(line, at, size - 1 - plane) : 0) << "byte " << i << " of B";
  }
}

TEST(Bytes, CutsEveryPlacementAndReadsNothingBeyondIt) {
  const int sizes[][2] = {{1, 1}, {36, 19}, {5, 259}};
  for (const DType dtype : {DType::i8, DType::i16, DType::i32, DType::i64}) {
    for (const auto& [lines, k] : sizes) {
      for (const Order order : kOrders) {
        for (const Spacing spacing : kSpacings) {
          SCOPED_TRACE(testing::Message() << name_of(dtype) << ' ' << lines << " x " << k);
          expect_planes(dtype, lines, k, {order, spacing});
        }
      }
    }
  }
}

}  // namespace
}  // namespace mygemm::emulation
