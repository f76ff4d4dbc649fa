// The reference kernel: a thread for each output. It accepts every problem.
#pragma once

#include <string_view>

#include "core/device.h"
#include "core/problem.h"

namespace mygemm::naive {

struct Variant {
  std::string_view name;
  int threads;
};

inline constexpr Variant kVariants[] = {{"naive_256", 256}};

constexpr const char* refusal(const Variant& /*variant*/, const Problem& /*problem*/,
                              const Device& /*device*/) {
  return nullptr;
}

}  // namespace mygemm::naive
