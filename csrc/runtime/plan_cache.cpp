#include "runtime/plan_cache.h"

#include <unordered_map>

#include "planner/planner.h"
#include "runtime/plan_key.h"

namespace mygemm::runtime {

Decision decide(const Problem& problem, const Options& options, const Context& context) {
  // A full cache is emptied, which bounds its memory when shapes never repeat.
  constexpr std::size_t kCapacity = 4096;
  thread_local std::unordered_map<PlanKey, Decision, PlanKey::Hash> cache;
  PlanKey key(problem, options, current_context_id(), context.reserved_sms);
  if (const auto found = cache.find(key); found != cache.end()) return found->second;

  const Device device = describe_device(context.device_index, context.reserved_sms);
  const Decision decision{device, planner::choose(problem, device, options)};
  if (cache.size() == kCapacity) cache.clear();
  cache.emplace(std::move(key), decision);
  return decision;
}

}  // namespace mygemm::runtime
