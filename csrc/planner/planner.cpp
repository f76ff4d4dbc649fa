#include "planner/planner.h"

#include <algorithm>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <unordered_set>

#include "kernels/prepare/split_fp32/spec.h"
#include "planner/families.h"
#include "planner/names.h"
#include "planner/search.h"
#include "planner/steps.h"

namespace mygemm::planner {
namespace {

/// An empty product launches nothing. It is planned as its smallest relative, so that the options
/// are checked alike.
Problem not_empty(Problem problem) {
  for (std::int64_t* size : {&problem.batch, &problem.m, &problem.n}) {
    *size = std::max<std::int64_t>(*size, 1);
  }
  return problem;
}

/// Variants that all give one reason are reported as their family.
std::vector<Refusal> group_by_family(const FamilyRules& rules, std::vector<Refusal> refusals,
                                     bool are_all) {
  const auto alike = [&](const Refusal& other) { return other.reason == refusals.front().reason; };
  if (are_all && !refusals.empty() && std::all_of(refusals.begin(), refusals.end(), alike)) {
    return {{std::string(rules.name), refusals.front().reason}};
  }
  return refusals;
}

[[noreturn]] void refuse(const Problem& problem, const Options& options,
                         const std::vector<Refusal>& refusals) {
  std::ostringstream message;
  if (options.kernel.empty()) {
    message << "no kernel can run";
  } else {
    message << "kernel \"" << options.kernel << "\" cannot run";
  }
  message << " this " << name_of(problem.dtype());
  if (problem.b.dtype != problem.a.dtype) message << " by " << name_of(problem.b.dtype);
  message << " product (batch " << problem.batch << ", M " << problem.m << ", N " << problem.n
          << ", K " << problem.k << ")";
  std::vector<std::string_view> given;
  for (const Refusal& refusal : refusals) {
    if (std::find(given.begin(), given.end(), refusal.reason) != given.end()) continue;
    message << (given.empty() ? ": " : "; ");
    if (refusals.size() > 1) message << refusal.kernel << ": ";
    message << given.emplace_back(refusal.reason);
  }
  throw std::invalid_argument(message.str());
}

const char* describe(split_fp32::Scheme scheme) {
  if (scheme == split_fp32::Scheme::tf32) return " The operands are rounded to tf32.";
  return scheme == split_fp32::Scheme::bf16x6
             ? " Each float32 value is split into three bfloat16 terms."
             : " Each value is scaled and split into two float16 terms.";
}

const char* describe_conversion(const Problem& problem) {
  if (problem.is_mixed()) return " The bfloat16 operand is widened first.";
  return is_8_bit_float(problem.dtype())
             ? " The operands are widened to float16 first."
             : " It runs as a real product of twice the width and depth.";
}

std::string summarize(const Problem& problem, const std::vector<Candidate>& candidates) {
  if (problem.empty()) return "The output is empty, so nothing is launched.";
  const Plan& plan = candidates.front().plan;
  const Schedule& schedule = plan.schedule;
  const char* first = plan.transpose ? "B" : "A";
  const char* second = plan.transpose ? "A" : "B";
  std::ostringstream text;
  text.precision(1);
  text << std::fixed << "The cost model expects " << plan.microseconds << " us, the least of "
       << candidates.size() << (candidates.size() == 1 ? " plan." : " plans.");
  if (fold_batch(problem).batch != problem.batch) text << " The batch is folded into M.";
  if (plan.transpose) text << " The kernel computes the transposed product.";
  if (const auto scheme = scheme_of(plan)) text << describe(*scheme);
  if (const hopper::Variant* variant = hopper_variant(plan)) {
    if (variant->is_fp8()) text << " The sums move to float32 after every 128 of K.";
    if (variant->form == hopper::Form::triangle) text << " Only one triangle is multiplied.";
  }
  if (plan.prepare() == Prepare::convert) text << describe_conversion(problem);
  if (plan.prepare() == Prepare::bytes) {
    text << " It runs as " << plan.passes * (plan.passes + 1) / 2
         << " products of the values' bytes.";
  }
  if (plan.prepare_a == Prepare::pack)
    text << ' ' << first << " is copied to an aligned layout first.";
  if (plan.prepare_b == Prepare::pack)
    text << ' ' << second << " is copied to an aligned layout first.";
  if (schedule.multicast != Multicast::none) {
    text << " Pairs of blocks share their loads of "
         << (schedule.multicast == Multicast::a ? first : second) << '.';
  }
  if (schedule.tail) text << " A second launch does the last wave in smaller tiles.";
  if (schedule.splits > 1) {
    text << " K is cut into " << schedule.splits << " slices, added in order "
         << (schedule.reduces_in_scratch() ? "by a second kernel." : "within a cluster.");
  } else if (plan.finish == Finish::reduce && problem.epilogue != EpilogueKind::linear) {
    text << " A second kernel applies the " << (problem.scaled() ? "scales." : "gate.");
  }
  if (plan.finish == Finish::mirror) text << " The lower triangle is mirrored.";
  if (plan.scratch_bytes > 0) text << " It takes " << plan.scratch_bytes << " bytes of scratch.";
  return text.str();
}

/// Integer sums are exact in any order.
std::optional<SumOrder> required_order(const Problem& problem, const Device& device,
                                       const Options& options) {
  if (!options.batch_invariant || is_integer(problem.dtype())) return std::nullopt;
  return invariant_order(problem, device, options.precision);
}

/// Keeps the fastest of the plans that it is given, and the first of equals.
auto keeping_best(std::optional<Plan>& best) {
  return [&best](const Plan& plan) {
    if (!best || plan.microseconds < best->microseconds) best = plan;
  };
}

std::optional<Plan> fastest(const Problem& problem, const Device& device, const Options& options,
                            const std::optional<SumOrder>& order) {
  std::optional<Plan> best;
  search(problem, device, options, order, {keeping_best(best), nullptr});
  return best;
}

/// Stable, so that a tie goes the same way as in choose.
void sort_by_time(std::vector<Candidate>& candidates) {
  std::stable_sort(candidates.begin(), candidates.end(),
                   [](const Candidate& left, const Candidate& right) {
                     return left.plan.microseconds < right.plan.microseconds;
                   });
}

/// Puts the shortlist's plans among the others. Those won on no similar shape, so their estimates
/// are raised, all alike, until none is below the shortlist's best.
void merge_shortlist(const Problem& problem, const Device& device, const Options& options,
                     std::vector<Candidate>& candidates) {
  std::vector<Candidate> listed;
  search_shortlist(problem, device, options, [&](const Plan& plan) {
    listed.push_back({name_of(plan), plan});
  });
  if (listed.empty()) return;
  sort_by_time(listed);
  std::vector<Candidate> merged;
  std::unordered_set<std::string> names;
  for (const Candidate& candidate : listed) {
    if (names.insert(candidate.name).second) merged.push_back(candidate);
  }
  const double least = merged.front().plan.microseconds;
  double factor = 1;
  for (Candidate& candidate : candidates) {
    if (names.count(candidate.name) != 0) continue;
    double& time = candidate.plan.microseconds;
    factor = std::max(factor, least / time);
    time = std::max(time * factor, least);
    merged.push_back(std::move(candidate));
  }
  sort_by_time(merged);
  candidates = std::move(merged);
}

/// See Options::scratch_at_hand.
Plan with_less_scratch(const Plan& usual, const Problem& problem, const Device& device,
                       Options options) {
  constexpr std::int64_t kLeastWorthAsking = 1 << 20;
  std::optional<SumOrder> order;
  if (!is_integer(problem.dtype())) order = order_of(usual, problem, device);
  for (std::int64_t limit = options.scratch_at_hand; limit < usual.scratch_bytes;
       limit = std::max(2 * limit, kLeastWorthAsking)) {
    options.scratch_limit = limit;
    if (const std::optional<Plan> plan = fastest(problem, device, options, order)) return *plan;
  }
  return usual;
}

}  // namespace

std::optional<Plan> try_choose(const Problem& problem, const Device& device,
                               const Options& options) {
  const Problem planned = not_empty(problem);
  std::optional<Plan> best;
  search_shortlist(planned, device, options, keeping_best(best));
  if (!best) best = fastest(planned, device, options, required_order(planned, device, options));
  if (!best) return std::nullopt;
  return with_less_scratch(*best, planned, device, options);
}

Plan choose(const Problem& problem, const Device& device, const Options& options) {
  if (const std::optional<Plan> plan = try_choose(problem, device, options)) return *plan;
  // With no plan, explain throws the reasons.
  return explain(problem, device, options).candidates.front().plan;
}

Explanation explain(const Problem& problem, const Device& device, const Options& options) {
  Explanation explanation;
  std::vector<std::vector<Refusal>> refusals(all_families().size());
  const auto accept = [&](const Plan& plan) {
    explanation.candidates.push_back({name_of(plan), plan});
  };
  const auto note_refusal = [&](Family family, int variant, const char* reason) {
    refusals[static_cast<std::size_t>(family)].push_back(
        {std::string(rules_of(family).variants[variant]), reason});
  };
  const Problem planned = not_empty(problem);
  search(planned, device, options, required_order(planned, device, options),
         {accept, note_refusal});

  for (const FamilyRules& rules : all_families()) {
    const auto is_own = [&](const Candidate& candidate) {
      return candidate.plan.family == rules.family;
    };
    const bool refuses_all =
        (options.kernel.empty() || options.kernel == rules.name) &&
        std::none_of(explanation.candidates.begin(), explanation.candidates.end(), is_own);
    for (Refusal& refusal :
         group_by_family(rules, refusals[static_cast<std::size_t>(rules.family)], refuses_all)) {
      explanation.refusals.push_back(std::move(refusal));
    }
  }
  if (explanation.candidates.empty()) refuse(problem, options, explanation.refusals);

  sort_by_time(explanation.candidates);
  merge_shortlist(planned, device, options, explanation.candidates);
  explanation.family = rules_of(explanation.candidates.front().plan.family).name;
  explanation.summary = summarize(problem, explanation.candidates);
  return explanation;
}

}  // namespace mygemm::planner
