// How a load or a store treats L2.
#pragma once

#include <cstdint>

namespace mygemm::ptx {

/// Data that is used once should not push out data that will be read again. Everything else must go
/// without a policy: even evict_normal stops the GPU from merging the requests of neighbouring SMs
/// for one line, which nearly doubles the traffic out of L2.
enum class Reuse : std::uint8_t { once, often };

}  // namespace mygemm::ptx
