// Runs a launcher on the emulated GPU and compares its result, bit for bit, with plain loops.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "buffer.h"
#include "kernels/launch.h"

namespace mygemm::emulation {

struct Product {
  DType dtype = DType::f32;
  std::int64_t batch = 1;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  Placement a;
  Placement b;
  Placement c;
  Placement d;
  bool has_c = false;   ///< And an alpha and a beta that are not 1.
  bool wide_d = false;  ///< D has the accumulator's dtype.
  /// Values that round at every step, which only a sum in the order of K reproduces. Otherwise they
  /// are small integers, whose sum is exact in any order.
  bool inexact = false;
  Schedule schedule;  ///< With splits, D is checked as the scratch that holds each slice.
};

/// The GPU that the kernels of this program were compiled for.
const Device& device();

using Launcher = std::function<void(const Launch&)>;

/// Adds a GoogleTest failure unless D is right and the gaps in its buffer are untouched.
void expect_exact(const Launcher& launch, const Product& product);

/// The same for grouped products, cut along M and along K, with offsets good and bad.
void expect_exact_groups(const Launcher& launch, DType dtype, int variant, int tile_m);

/// `product` with each operand in each order and spacing, while the other is aligned.
std::vector<Product> in_every_placement(const Product& product);

struct Tile {
  int m;
  int n;
  int k;
  int stages;
};

/// Small products that between them reach every path of a kernel that works in such tiles.
std::vector<Product> products_for(DType dtype, int variant, const Tile& tile);

}  // namespace mygemm::emulation
