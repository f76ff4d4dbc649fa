// Joins a call's keywords with the settings of the process.
#pragma once

#include <string_view>

#include "binding/call.h"
#include "core/options.h"

namespace mygemm::binding {

/// Throws std::invalid_argument, listing the choices, for an unknown name.
Precision parse_precision(std::string_view name);

constexpr std::string_view keyword_for(Precision precision) {
  constexpr std::string_view kKeywords[] = {"fp32", "ieee", "fp16x3", "tf32"};
  return kKeywords[static_cast<int>(precision)];
}

/// Whether the call is a float32 or complex64 one. The others ignore a precision rather than refuse
/// it, since autocast can turn the operands of a call that was written for fp32 into 16-bit ones.
bool has_precision(const Call& call);

/// The most that PyTorch's own float32 product is sure to meet, on this thread and at present.
Precision pytorch_precision();

bool is_batch_invariant();

/// Whether PyTorch has been told to raise rather than give other bits than the usual ones.
bool is_deterministic();

/// Called for each product, so that batch_invariant() can tell if its block had none of ours.
void count_if_invariant();

/// Reads the settings anew on each call. The result borrows the call's kernel name.
Options options_of(const Call& call);

}  // namespace mygemm::binding
