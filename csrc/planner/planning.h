// Judges one plan at a time: whether it can run a problem, and with what steps, scratch and time.
#pragma once

#include <optional>

#include "core/device.h"
#include "core/options.h"
#include "core/plan.h"
#include "core/problem.h"
#include "planner/families.h"
#include "planner/sum_order.h"

namespace mygemm::planner {

/// It borrows the device and the options. With an `order`, only the plans that follow it can run.
class Planning {
 public:
  Planning(const Problem& problem, const Device& device, const Options& options,
           const std::optional<SumOrder>& order);

  /// With a batch that shares B folded into M.
  const Problem& problem(bool transposed = false) const {
    return transposed ? transposed_ : problem_;
  }
  const Problem& oriented(const Plan& plan) const { return problem(plan.transpose); }
  const Device& device() const { return device_; }
  const std::optional<SumOrder>& order() const { return order_; }

  bool turns_to_rows() const;
  bool can_orient(const Steps& steps, bool transpose) const;
  bool can_pack(const Plan& plan, bool is_b) const;

  /// Fills in the plan's panels, scratch size and time; or says why it cannot run.
  const char* complete(Plan& plan) const;

 private:
  const char* group_refusal(const Plan& plan) const;
  const char* step_refusal(const Plan& plan) const;
  const char* option_refusal(const Plan& plan) const;
  const char* edge_refusal(const Problem& problem, const Problem& panel, const Plan& plan) const;

  Problem problem_;
  Problem transposed_;
  DType dtype_;
  const Device& device_;
  const Options& options_;
  std::optional<SumOrder> order_;
};

}  // namespace mygemm::planner
