// Puts the kernel together for each row of the table, and launches it.
#pragma once

#include <algorithm>
#include <iterator>
#include <tuple>
#include <type_traits>

#include "kernels/common/dispatch.cuh"
#include "kernels/common/launch_kernel.cuh"
#include "kernels/hopper/gather.cuh"
#include "kernels/hopper/gemm.cuh"
#include "kernels/hopper/loads.cuh"
#include "kernels/hopper/mainloop/direct.cuh"
#include "kernels/hopper/mainloop/from_registers.cuh"
#include "kernels/hopper/mainloop/promoted.cuh"

namespace mygemm::hopper {

template <bool kHolds, class Part>
struct If : std::bool_constant<kHolds> {
  using Type = Part;
};

/// The part of the first If that holds.
template <class... Ifs>
using FirstOf = typename std::disjunction<Ifs...>::Type;

template <class Scheduler>
Scheduler scheduler_of(const Prepared& prepared) {
  const Division& division = prepared.division;
  if constexpr (std::is_same_v<Scheduler, Grouped>) {
    if (prepared.launch.problem.cut == Cut::n) {
      // All of a group's tokens meet one tile of weights before the next.
      Launch turned = prepared.launch;
      turned.problem = turned.problem.transposed();
      return {Groups::of(turned, division.job_width, division.job_height, /*band=*/16)};
    }
    return {Groups::of(prepared.launch, division.job_height, division.job_width,
                       static_cast<int>(division.band))};
  } else {
    return {prepared.launch.problem.m, division.job_height, division.job_width};
  }
}

template <DType kDType, int kIndex, class Functor>
void launch_kernel_of(const Prepared& prepared) {
  using Tile = TileConfig<kIndex>;
  constexpr Variant kVariant = kVariants[kIndex];

  using Scheduler = FirstOf<If<Tile::kIsGrouped, Grouped>,
                            If<kVariant.form == Form::triangle, Triangle>, If<true, Dense>>;
  using LoadA = FirstOf<If<Tile::kHasTerms, Terms<Tile, Side::a>>,
                        If<Tile::kRealigns, Realign<Tile>>, If<Tile::kGathers, Gather<Tile>>,
                        If<Tile::kDecodes, Weights<Tile>>, If<true, Tma<Tile, Side::a>>>;
  using LoadB = FirstOf<If<Tile::kHasTerms, Terms<Tile, Side::b>>, If<Tile::kDecodes, Deep<Tile>>,
                        If<true, Tma<Tile, Side::b, Functor::kProducts>>>;
  using Mainloop = FirstOf<If<Tile::kPromotes, Promoted<Tile>>,
                           If<Tile::kFeedsA || Tile::kDecodes, FromRegisters<Tile, kDType>>,
                           If<true, Direct<Tile, kDType>>>;

  const Launch& launch = prepared.launch;
  const JobList& jobs = prepared.setup.jobs;
  Arguments<Tile, Scheduler, LoadA, LoadB, Functor> arguments{
      {},
      LoadA::arguments(prepared),
      LoadB::arguments(prepared),
      Tile::kWarmsUp ? Warmup::of(launch) : Warmup{},
      prepared.setup,
      scheduler_of<Scheduler>(prepared),
      Epilogue<Functor>::of(launch.problem, launch.operands),
      ScaleLoad<Tile>::arguments(prepared)};
  std::copy_n(prepared.maps_d, std::size(arguments.maps_d), arguments.maps_d);
  const std::int64_t clusters = smaller(jobs.clusters, jobs.count - jobs.first);
  launch_kernel<gemm<Tile, Scheduler, LoadA, LoadB, Mainloop, Functor>>(
      {clusters * jobs.cluster_size, Tile::kThreads, kVariant.shared_bytes(), jobs.cluster_size},
      launch.queue, arguments);
}

/// In the order of Form.
template <class Element, Form kForm>
using FunctorOf =
    std::tuple_element_t<static_cast<int>(kForm),
                         std::tuple<Linear<Element>, Linear<Element>, Gated<Element>,
                                    Activated<Element>, GateBackward<Element>, Exponential>>;

/// i8 stands for both signs, and e4m3 for both 8-bit floats.
template <DType kDType, Unit kUnit>
void launch_instance(const Prepared& prepared) {
  dispatch_index<kVariantCount>(prepared.launch.schedule.variant, [&](auto index) {
    constexpr int kIndex = decltype(index)::value;
    constexpr Variant kVariant = kVariants[kIndex];
    if constexpr (is_16_bit_float(kDType)) {
      if constexpr ((kVariant.math == Math::half || kVariant.decodes()) &&
                    unit_of(kVariant) == kUnit &&
                    (kVariant.form != Form::exponential || kDType == DType::bf16)) {
        launch_kernel_of<kDType, kIndex, FunctorOf<ElementOf<kDType>, kVariant.form>>(prepared);
      }
    } else if constexpr (kVariant.scheme() && kDType == DType::f32) {
      launch_kernel_of<kDType, kIndex, Linear<float>>(prepared);
    } else if constexpr (kVariant.is_fp8() && kDType == DType::e4m3 && unit_of(kVariant) == kUnit) {
      launch_kernel_of<kDType, kIndex,
                       std::conditional_t<kVariant.quantizes(), GatedToFp8, Scaled>>(prepared);
    } else if constexpr (kVariant.math == Math::int8 && kDType == DType::i8) {
      prepared.launch.problem.scaled()
          ? launch_kernel_of<kDType, kIndex, Scaled>(prepared)
          : launch_kernel_of<kDType, kIndex, Linear<std::int32_t>>(prepared);
    }
  });
}

}  // namespace mygemm::hopper
