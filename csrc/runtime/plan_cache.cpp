#include "runtime/plan_cache.h"

#include "planner/planner.h"
#include "runtime/plan_key.h"
#include "runtime/shared_cache.h"

namespace mygemm::runtime {

Decision decide(const Problem& problem, const Options& options, const Context& context) {
  constexpr std::size_t kCapacity = 16384;  // Under 10 MB.
  // Never destroyed, since a thread may still multiply while the process exits.
  static auto* const cache = new SharedCache<PlanKey, Decision, PlanKey::Hash>(kCapacity);
  const PlanKey key(problem, options, current_context_id(), context.reserved_sms);
  if (const std::optional<Decision> known = cache->find(key)) return *known;

  const Device device = describe_device(context.device_index, context.reserved_sms);
  const Decision decision{device, planner::choose(problem, device, options)};
  cache->insert(key, decision);
  return decision;
}

}  // namespace mygemm::runtime
