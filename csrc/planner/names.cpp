#include "planner/names.h"

#include <algorithm>
#include <charconv>
#include <stdexcept>

#include "planner/families.h"
#include "planner/planner.h"

namespace mygemm::planner {
namespace {

constexpr int kMaxSplits = 1 << 16;

[[noreturn]] void refuse_unknown(std::string_view name, const std::string& choices) {
  throw std::invalid_argument("unknown kernel \"" + std::string(name) + "\"; " + choices);
}

/// Families that share a name are listed as one.
bool opens_its_name(const FamilyRules& rules) {
  const auto named_alike = [&](const FamilyRules& other) { return other.name == rules.name; };
  return std::find_if(all_families().begin(), all_families().end(), named_alike)->family ==
         rules.family;
}

bool parse_split(std::string_view step, std::string_view word, Reduction reduction,
                 Schedule& schedule) {
  if (step.substr(0, word.size()) != word) return false;
  const char* end = step.data() + step.size();
  const auto [stop, error] = std::from_chars(step.data() + word.size(), end, schedule.splits);
  schedule.reduction = reduction;
  return error == std::errc{} && stop == end && schedule.splits > 1 &&
         schedule.splits <= kMaxSplits;
}

bool parse_step(std::string_view step, Plan& plan) {
  if (step == "transpose") {
    plan.transpose = true;
  } else if (step == "pack_a") {
    plan.prepare_a = Prepare::pack;
  } else if (step == "pack_b") {
    plan.prepare_b = Prepare::pack;
  } else if (step == "multicast_a") {
    plan.schedule.multicast = Multicast::a;
  } else if (step == "multicast_b") {
    plan.schedule.multicast = Multicast::b;
  } else if (step == "tail" || step == "corner") {  // Both names are released.
    plan.schedule.tail = Tail{};
  } else if (step != "plain") {
    return parse_split(step, "split", Reduction::scratch, plan.schedule) ||
           parse_split(step, "cluster", Reduction::cluster, plan.schedule);
  }
  return true;
}

/// `head` is a family or a variant; `name` is all that the caller wrote.
Selection parse_head(std::string_view head, std::string_view name) {
  Selection selection;
  for (const FamilyRules& rules : all_families()) {
    selection.plan.family = rules.family;
    if (head == rules.name) return {Selection::Scope::family, selection.plan};
    for (std::size_t i = 0; i < rules.variants.size(); ++i) {
      if (head != rules.variants[i]) continue;
      selection.plan.schedule.variant = static_cast<int>(i);
      return {Selection::Scope::variant, selection.plan};
    }
  }
  std::string families;
  for (const FamilyRules& rules : all_families()) {
    if (opens_its_name(rules)) families += std::string(rules.name) + ", ";
  }
  refuse_unknown(name, "expected one of " + families + "or a variant of one");
}

}  // namespace

std::string name_of(const Plan& plan) {
  const Schedule& schedule = plan.schedule;
  std::string steps;
  if (plan.transpose) steps += "+transpose";
  if (plan.prepare_a == Prepare::pack) steps += "+pack_a";
  if (plan.prepare_b == Prepare::pack) steps += "+pack_b";
  if (schedule.multicast == Multicast::a) steps += "+multicast_a";
  if (schedule.multicast == Multicast::b) steps += "+multicast_b";
  if (schedule.tail) steps += "+tail";
  if (schedule.splits > 1) {
    steps += schedule.reduction == Reduction::cluster ? "+cluster" : "+split";
    steps += std::to_string(schedule.splits);
  }
  return std::string(rules_of(plan.family).variants[schedule.variant]) +
         (steps.empty() ? "+plain" : steps);
}

Selection parse_selection(std::string_view name) {
  if (name.empty()) return {};
  std::size_t plus = name.find('+');
  Selection selection = parse_head(name.substr(0, plus), name);
  if (plus == std::string_view::npos) return selection;
  if (selection.scope == Selection::Scope::family) {
    refuse_unknown(name, "steps follow a variant, not a family");
  }
  selection.scope = Selection::Scope::plan;
  while (plus != std::string_view::npos) {
    const std::size_t start = plus + 1;
    plus = name.find('+', start);
    if (!parse_step(name.substr(start, plus - start), selection.plan)) {
      refuse_unknown(name,
                     "the steps are plain, transpose, pack_a, pack_b, multicast_a, multicast_b, "
                     "tail, split<slices> and cluster<slices>");
    }
  }
  return selection;
}

std::vector<std::string> kernel_names() {
  std::vector<std::string> names;
  for (const FamilyRules& rules : all_families()) {
    if (opens_its_name(rules)) names.emplace_back(rules.name);
    names.insert(names.end(), rules.variants.begin(), rules.variants.end());
  }
  return names;
}

void check_kernel_name(std::string_view name) {
  if (name.empty()) refuse_unknown(name, "leave the option out to let the planner choose");
  parse_selection(name);
}

}  // namespace mygemm::planner
