// Turns values known at run time into template arguments.
#pragma once

#include <iterator>
#include <type_traits>
#include <utility>

#include "core/dtype.h"
#include "kernels/common/element.cuh"

namespace mygemm {

namespace detail {

template <class Visitor, int... kIndices>
void dispatch_index(int index, Visitor& visit, std::integer_sequence<int, kIndices...>) {
  ((index == kIndices ? visit(std::integral_constant<int, kIndices>{}) : void()), ...);
}

}  // namespace detail

/// Calls `visit(std::integral_constant<int, index>{})`; instantiates it for each of [0, kCount).
template <int kCount, class Visitor>
void dispatch_index(int index, Visitor&& visit) {
  detail::dispatch_index(index, visit, std::make_integer_sequence<int, kCount>{});
}

template <DType kDType>
struct DTypeTag : std::integral_constant<DType, kDType> {
  using Type = ElementOf<kDType>;
};

/// Calls `visit(DTypeTag<dtype>{})`.
template <class Visitor>
void dispatch_dtype(DType dtype, Visitor&& visit) {
  dispatch_index<std::size(kAllDTypes)>(static_cast<int>(dtype),
                                        [&](auto index) { visit(DTypeTag<kAllDTypes[index]>{}); });
}

}  // namespace mygemm
