// What torch_gemm.tuning needs from routing: the products of a step, and a way to run one of them
// on a side of its choosing.
#pragma once

#include <optional>
#include <string>

#include "binding/call.h"
#include "core/options.h"
#include "planner/tuning.h"

namespace mygemm::binding {

struct Sighting {
  planner::Product product;
  Problem problem;
  Precision precision;
  bool has_rival;       ///< PyTorch can give what the call asks for.
  bool routed_by_rule;  ///< Without a tuning file.
};

/// From any thread. It keeps none of the call's memory.
void record_product(const Call& call, const Sighting& sighting);

/// While a thread has one, its products go where this says, and are neither recorded nor reported.
struct Trial {
  std::string choice;  ///< A plan, or kChoosePyTorch.
  std::string precision;
};

const std::optional<Trial>& current_trial();

}  // namespace mygemm::binding
