// A model of shared memory's banks, for tests of layouts.
#pragma once

#include <algorithm>
#include <array>
#include <set>

namespace mygemm::test {

/// The extra passes that a warp's access takes when each lane moves `bytes` at `offset(lane)`.
/// Lanes are served 128 bytes' worth at a time, and those that name the same word share it.
template <class Offset>
int bank_conflicts(int bytes, const Offset& offset) {
  const int together = std::min(128 / bytes, 32);
  int conflicts = 0;
  for (int first = 0; first < 32; first += together) {
    std::array<std::set<int>, 32> banks;
    for (int lane = first; lane < first + together; ++lane) {
      for (int byte = 0; byte < bytes; byte += 4) {
        const int word = (offset(lane) + byte) / 4;
        banks[word % 32].insert(word);
      }
    }
    int passes = 0;
    for (const std::set<int>& words : banks) {
      passes = std::max(passes, static_cast<int>(words.size()));
    }
    conflicts += passes - 1;
  }
  return conflicts;
}

}  // namespace mygemm::test
