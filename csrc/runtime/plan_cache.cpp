#include "runtime/plan_cache.h"

#include <array>
#include <cstdint>
#include <string>
#include <unordered_map>

#include "planner/planner.h"

namespace mygemm::runtime {
namespace {

/// A full cache is emptied, which bounds its memory when shapes never repeat.
constexpr std::size_t kCapacity = 4096;

struct Key {
  std::array<std::int64_t, 20> numbers;
  std::string kernel;

  bool operator==(const Key& other) const {
    return numbers == other.numbers && kernel == other.kernel;
  }
};

struct KeyHash {
  std::size_t operator()(const Key& key) const {
    std::size_t hash = std::hash<std::string>{}(key.kernel);
    for (const std::int64_t number : key.numbers) {
      hash = (hash ^ static_cast<std::size_t>(number)) * 0x9E3779B97F4A7C15;
    }
    return hash;
  }
};

Key key_of(const Problem& problem, const Options& options, const Context& context) {
  Key key{{problem.batch, problem.m, problem.n, problem.k, options.scratch_limit,
           context.device_index, context.reserved_sms},
          std::string(options.kernel)};
  std::size_t next = 7;
  std::int64_t flags = static_cast<std::int64_t>(problem.scale_a) << 10 |
                       static_cast<std::int64_t>(problem.scale_b) << 8 |
                       static_cast<std::int64_t>(problem.activation) << 4 |
                       static_cast<std::int64_t>(options.precision) << 2 |
                       (options.batch_invariant ? 2 : 0) | (problem.has_c ? 1 : 0);
  for (const Matrix* matrix : {&problem.a, &problem.b, &problem.c, &problem.d}) {
    key.numbers[next++] = matrix->strides.batch;
    key.numbers[next++] = matrix->strides.row;
    key.numbers[next++] = matrix->strides.col;
    flags = flags << 9 | static_cast<std::int64_t>(matrix->dtype) << 1 | (matrix->aligned ? 1 : 0);
  }
  key.numbers[next] = flags;
  return key;
}

}  // namespace

Decision decide(const Problem& problem, const Options& options, const Context& context) {
  thread_local std::unordered_map<Key, Decision, KeyHash> cache;
  Key key = key_of(problem, options, context);
  if (const auto found = cache.find(key); found != cache.end()) return found->second;

  const Device device = describe_device(context.device_index, context.reserved_sms);
  const Decision decision{device, planner::choose(problem, device, options)};
  if (cache.size() == kCapacity) cache.clear();
  cache.emplace(std::move(key), decision);
  return decision;
}

}  // namespace mygemm::runtime
