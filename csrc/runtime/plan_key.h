// All that a plan depends on, in a form that can be hashed.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "core/options.h"
#include "core/problem.h"

namespace mygemm::runtime {

class PlanKey {
 public:
  /// Each structure is taken apart whole, so that a new field cannot be forgotten here.
  PlanKey(const Problem& problem, const Options& options, std::uint64_t context_id,
          int reserved_sms)
      : kernel_(options.kernel) {
    const auto& [batch, m, n, k, a, b, c, d, has_c, structure, epilogue, activation, scale_a,
                 scale_b, complex_factors, cut, gathers_a, keeps_factors] = problem;
    const auto& [precision, batch_invariant, kernel, scratch_limit, scratch_at_hand] = options;
    add(batch, m, n, k, scratch_limit, scratch_at_hand, context_id, reserved_sms,
        bytes(precision, batch_invariant, cut, gathers_a, keeps_factors),
        bytes(has_c, structure, epilogue, activation, scale_a, scale_b, complex_factors));
    for (const Matrix* matrix : {&a, &b, &c, &d}) {
      const auto& [dtype, strides, aligned, just_packed, quantization] = *matrix;
      const auto& [format, group_size] = quantization;
      add(strides.batch, strides.row, strides.col,
          bytes(dtype, aligned, just_packed, format) << 16 | group_size);
    }
  }

  bool operator==(const PlanKey& other) const {
    return words_ == other.words_ && kernel_ == other.kernel_;
  }

  struct Hash {
    std::size_t operator()(const PlanKey& key) const {
      std::size_t hash = std::hash<std::string>{}(key.kernel_);
      for (const std::uint64_t word : key.words_) hash = (hash ^ word) * 0x9E3779B97F4A7C15;
      return hash;
    }
  };

 private:
  template <class... Bytes>
  static std::uint64_t bytes(Bytes... values) {
    static_assert(sizeof...(values) <= 8 && ((sizeof(values) == 1) && ...));
    std::uint64_t word = 0;
    ((word = word << 8 | static_cast<std::uint8_t>(values)), ...);
    return word;
  }

  template <class... Words>
  void add(Words... values) {
    ((words_.at(count_++) = static_cast<std::uint64_t>(values)), ...);
  }

  std::array<std::uint64_t, 26> words_{};
  std::size_t count_ = 0;
  std::string kernel_;
};

}  // namespace mygemm::runtime
