#include "runtime/shared_cache.h"

#include <gtest/gtest.h>

#include <thread>
#include <vector>

namespace mygemm::test {
namespace {

using Cache = runtime::SharedCache<int, int>;

/// Asks for the keys from 0 to `count` in order, adds those that are missing, and counts the rest.
int hits_in_a_cycle(Cache& cache, int count) {
  int hits = 0;
  for (int key = 0; key < count; ++key) {
    if (const std::optional<int> value = cache.find(key)) {
      EXPECT_EQ(*value, -key);
      ++hits;
    } else {
      cache.insert(key, -key);
    }
  }
  return hits;
}

TEST(SharedCache, ACycleALittleTooLongStillMostlyHits) {
  Cache cache(1000);
  EXPECT_EQ(hits_in_a_cycle(cache, 1050), 0);
  for (int lap = 0; lap < 5; ++lap) EXPECT_GT(hits_in_a_cycle(cache, 1050), 850);
}

TEST(SharedCache, ThreadsFillItForEachOtherAndNeverPastItsCapacity) {
  Cache cache(500);
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) thread = std::thread([&] { hits_in_a_cycle(cache, 5000); });
  for (std::thread& thread : threads) thread.join();
  int held = 0;
  for (int key = 0; key < 5000; ++key) held += cache.find(key) ? 1 : 0;
  EXPECT_EQ(held, 500);
}

}  // namespace
}  // namespace mygemm::test
