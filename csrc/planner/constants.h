#pragma once

namespace mygemm::planner {

struct Constants {
  double launch_us = 1.8;
};

}  // namespace mygemm::planner
