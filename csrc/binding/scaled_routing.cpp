// Our operators take any sizes and strides, and aten's few. Its rules are restated here, so that a
// program does not come to depend on routing by accident.
#include "binding/scaled_routing.h"

#include <ATen/BlasBackend.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/native/Resize.h>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <utility>

#include "binding/aten_forms.h"
#include "binding/backend.h"
#include "binding/checks.h"
#include "binding/describe.h"
#include "binding/fused_product.h"
#include "binding/routing.h"
#include "binding/routing_report.h"
#include "binding/scaled.h"
#include "binding/settings.h"
#include "core/math.h"
#include "planner/routing.h"

namespace mygemm::binding {
namespace {

using at::Tensor;
using Recipe = at::blas::ScalingType;
using Recipes = std::pair<Recipe, Recipe>;

/// Those of aten's that have float32 scales, in the order in which _scaled_mm tries them.
constexpr Recipes kRecipes[] = {{Recipe::TensorWise, Recipe::TensorWise},
                                {Recipe::RowWise, Recipe::RowWise},
                                {Recipe::BlockWise128x128, Recipe::BlockWise1x128},
                                {Recipe::BlockWise1x128, Recipe::BlockWise128x128},
                                {Recipe::BlockWise1x128, Recipe::BlockWise1x128}};

/// cuBLAS reads block scales this many at a time.
constexpr std::int64_t kScalesInVector = kVectorBytes / sizeof(float);

/// Whether the scales lie as the recipe asks. `line_dim` is the dimension that counts lines.
bool follows(Recipe recipe, const Tensor& scales, int line_dim, std::int64_t lines,
             std::int64_t blocks) {
  if (recipe == Recipe::TensorWise) return scales.numel() == 1;
  if (scales.dim() != 2) return false;
  const auto has = [&scales](int dim, std::int64_t size, std::int64_t stride) {
    return scales.size(dim) == size && (size == 1 || scales.stride(dim) == stride);
  };
  if (recipe == Recipe::BlockWise128x128)
    return has(line_dim, ceil_div(lines, kScaleBlock), blocks) && has(1 - line_dim, blocks, 1);
  return has(line_dim, lines, 1) &&
         has(1 - line_dim, recipe == Recipe::RowWise ? 1 : blocks, lines);
}

/// _scaled_mm tells them from the shapes, which are ours too.
std::optional<Recipes> inferred_recipes(const Call& call) {
  if (call.a.dim() != 2) return std::nullopt;
  const std::int64_t blocks = ceil_div(call.a.size(1), kScaleBlock);
  for (const Recipes& recipes : kRecipes) {
    if (follows(recipes.first, call.scale_a, 0, call.a.size(0), blocks) &&
        follows(recipes.second, call.scale_b, 1, call.b.size(1), blocks)) {
      return recipes;
    }
  }
  return std::nullopt;
}

/// The scales of _scaled_mm_v2 as our operator takes them, or none if they break their recipe.
/// There the lines of 1 x 128 come first, and the blocks of 128 x 128, padded to whole vectors.
Tensor restated_scales(Recipe recipe, const Tensor& scales, const Tensor& operand, int line_dim) {
  const bool is_square = recipe == Recipe::BlockWise128x128;
  const int given_line_dim = is_square ? 1 : recipe == Recipe::BlockWise1x128 ? 0 : line_dim;
  const std::int64_t blocks = ceil_div(operand.size(1 - line_dim), kScaleBlock);
  if (!follows(recipe, scales, given_line_dim, operand.size(line_dim),
               is_square ? round_up(blocks, kScalesInVector) : blocks)) {
    return {};
  }
  const Tensor unpadded = is_square ? scales.narrow(0, 0, blocks) : scales;
  return given_line_dim == line_dim ? unpadded : unpadded.t();
}

/// The CPU, which only tests route, counts as a Hopper.
int capability_of([[maybe_unused]] c10::Device device) {
  if constexpr (kHasCuda) {
    if (device.is_cuda()) return known_gpu(device).capability;
  }
  return 90;
}

/// cuBLAS has scales by row and by block on Hopper alone, from CUDA 12.9.
bool cublas_has_scales(c10::Device device) {
  return capability_of(device) == 90 &&
         (!device.is_cuda() || at::detail::getCUDAHooks().versionCUDART() >= 12090);
}

/// Both operands are K-major and aligned, and N and K are multiples of 16.
bool cublas_takes(const Call& call) {
  const auto has_aligned_lines = [](const Tensor& operand, int k_dim) {
    const std::int64_t pitch = operand.stride(-3 - k_dim);
    return is_aligned(operand.const_data_ptr()) && operand.stride(k_dim) == 1 &&
           pitch >= operand.size(k_dim) && pitch % kVectorBytes == 0;
  };
  return call.a.is_floating_point() && call.a.numel() > 0 && call.b.numel() > 0 &&
         has_aligned_lines(call.a, -1) && has_aligned_lines(call.b, -2) &&
         (call.b.size(-2) | call.b.size(-1)) % kVectorBytes == 0;
}

bool aten_takes_dense(const Call& call, Recipe recipe, bool fast_sums) {
  const at::ScalarType dtype = call.out_dtype();
  const bool b_is_e4m3 = call.b.scalar_type() == at::kFloat8_e4m3fn;
  if (capability_of(call.a.device()) < 89 || !cublas_takes(call) ||
      !(b_is_e4m3 || call.a.scalar_type() == at::kFloat8_e4m3fn)) {
    return false;
  }
  if (call.has_c() && (dtype == at::kFloat || call.c.scalar_type() != dtype ||
                       call.c.numel() != call.b.size(1) || !call.c.is_contiguous())) {
    return false;
  }
  if (recipe == Recipe::TensorWise) return true;
  if (!cublas_has_scales(call.a.device()))
    return recipe == Recipe::RowWise && b_is_e4m3 && dtype == at::kBFloat16;
  return recipe == Recipe::RowWise ||
         (!fast_sums && call.a.size(0) % kScalesInVector == 0 &&
          is_aligned(call.scale_a.const_data_ptr()) && is_aligned(call.scale_b.const_data_ptr()));
}

/// It has scales by line alone: a row of them for each entry of a 3-D operand, or else one vector.
bool aten_takes_groups(const Call& call) {
  const std::int64_t groups = (call.is_grouped() ? call.offs : call.a).size(0);
  const auto fits = [&](const Tensor& operand, const Tensor& scales, std::int64_t lines) {
    if (operand.scalar_type() != at::kFloat8_e4m3fn) return false;
    const bool is_shaped =
        operand.dim() == 3 ? scales.sizes().equals({groups, lines})
                           : scales.sizes().equals({lines * (call.cut() == Cut::k ? groups : 1)});
    return is_shaped && scales.stride(-1) == 1;
  };
  return capability_of(call.a.device()) == 90 && cublas_takes(call) && groups > 0 &&
         groups < kTooManyGroups && call.out_dtype() == at::kBFloat16 &&
         fits(call.a, call.scale_a, call.a.size(-2)) && fits(call.b, call.scale_b, call.b.size(-1));
}

/// Whether routing is on, and our own operator would take the call.
bool is_routable(const Call& call) {
  if (!current_routing().covers(call.a.device().type())) return false;
  for (const Tensor* tensor :
       {&call.a, &call.b, &call.c, &call.scale_a, &call.scale_b, &call.offs}) {
    if (is_left_to_aten(*tensor)) return false;
  }
  try {
    check_arguments(call);
  } catch (const c10::Error&) {
    return false;
  }
  return true;
}

bool must_route_scaled() { return current_routing().forced || is_batch_invariant(); }

/// For a call that aten takes, whose tensors so lie as the kernels read them.
std::optional<Tensor> route_scaled(const char* name, const Call& call, bool fast_sums,
                                   const Tensor& out = kNoTensor) {
  const bool is_batch = call.a.dim() == 3 && !call.is_grouped();
  const Problem problem = is_batch ? scaled_problem(call) : problem_of(call, factors_of(call));
  const c10::Device device = call.a.device();
  if (device.is_cuda() && dequantizes(call, problem)) return std::nullopt;
  if (const char* reason = fast_sums ? planner::reason_to_decline_fast_sums(problem) : nullptr;
      reason != nullptr && !must_route_scaled()) {
    record_verdict(name, problem, {reason, device, options_of(call)});
    return std::nullopt;
  }
  if (!takes_quantized(name, device, problem)) return std::nullopt;
  return multiply(call, out);
}

/// Gives an empty `out` the result's shape. aten warns of any other that it resizes.
bool fit_scaled_out(const Call& call, const Tensor& out) {
  if (is_left_to_aten(out) || out.device() != call.a.device() ||
      out.scalar_type() != call.out_dtype()) {
    return false;
  }
  const std::int64_t sizes[] = {call.a.size(0), call.b.size(1)};
  if (out.numel() == 0) at::native::resize_output(out, sizes);
  return out.sizes().equals(sizes) && out.is_contiguous();
}

/// Without a dtype, the result has that of `out`, or else of A, which our kernels do not write.
Keywords scaled_keywords(forms::OptionalDtype dtype, const Tensor& a, const Tensor& out) {
  return {dtype.value_or((out.defined() ? out : a).scalar_type()), {}, {}};
}

std::optional<Tensor> route_dense(const char* name, const Call& call, Recipe recipe, bool fast_sums,
                                  const Tensor& out) {
  if (!aten_takes_dense(call, recipe, fast_sums) || (out.defined() && !fit_scaled_out(call, out)))
    return std::nullopt;
  return route_scaled(name, call, fast_sums, out);
}

std::optional<Tensor> route_inferred(const Call& call, const forms::OptionalTensor& scale_result,
                                     bool fast_sums, const Tensor& out) {
  if (tensor_or_none(scale_result).defined() || !is_routable(call)) return std::nullopt;
  const std::optional<Recipes> recipes = inferred_recipes(call);
  if (!recipes) return std::nullopt;
  return route_dense("_scaled_mm", call, recipes->first, fast_sums, out);
}

/// What the v2 operators are told of one operand's scales.
struct Scaling {
  Tensor scales;  ///< None unless there is one tensor of them, in one recipe and not swizzled.
  Recipe recipe = Recipe::TensorWise;

  template <class List>
  Scaling(const List& list, at::IntArrayRef recipes, at::IntArrayRef swizzles) {
    if (list.size() != 1 || recipes.size() != 1 || !(swizzles.empty() || swizzles.equals({0})))
      return;
    recipe = static_cast<Recipe>(recipes[0]);
    if (static_cast<std::int64_t>(recipe) == recipes[0]) scales = *list.begin();
  }
};

std::optional<Tensor> route_recipes(const Tensor& a, const Tensor& b, const Scaling& of_a,
                                    const Scaling& of_b, const Tensor& bias,
                                    forms::OptionalDtype dtype, bool fast_sums, const Tensor& out) {
  const Recipes recipes{of_a.recipe, of_b.recipe};
  if (a.dim() != 2 || b.dim() != 2 || !of_a.scales.defined() || !of_b.scales.defined() ||
      std::find(std::begin(kRecipes), std::end(kRecipes), recipes) == std::end(kRecipes)) {
    return std::nullopt;
  }
  // Unlike _scaled_mm, it has block scales for e4m3 alone.
  const bool in_blocks = of_a.recipe != Recipe::TensorWise && of_a.recipe != Recipe::RowWise;
  if (in_blocks && (a.scalar_type() != at::kFloat8_e4m3fn || b.scalar_type() != at::kFloat8_e4m3fn))
    return std::nullopt;
  const Tensor scale_a = restated_scales(of_a.recipe, of_a.scales, a, 0);
  const Tensor scale_b = restated_scales(of_b.recipe, of_b.scales, b, 1);
  const Call call = scaled_call(a, b, scale_a, scale_b, bias, scaled_keywords(dtype, a, out));
  if (!is_routable(call)) return std::nullopt;
  return route_dense("_scaled_mm_v2", call, of_a.recipe, fast_sums, out);
}

std::optional<Tensor> route_scaled_groups(const char* name, const Call& call, bool fast_sums) {
  if (!is_routable(call) || !aten_takes_groups(call)) return std::nullopt;
  return route_scaled(name, call, fast_sums);
}

bool aten_takes_scaled(const Call& call) {
  if (takes_groups(call.op)) return aten_takes_groups(call);
  const std::optional<Recipes> recipes = inferred_recipes(call);
  return recipes && aten_takes_dense(call, recipes->first, /*fast_sums=*/false);
}

}  // namespace

const char* reason_to_leave_scaled(const Call& call) {
  if (!call.a.is_cuda()) return "only CUDA tensors are routed";
  if (!aten_takes_scaled(call)) return "PyTorch refuses these dtypes, sizes or strides on this GPU";
  if constexpr (kHasCuda) {
    const Problem problem = scaled_problem(call);
    if (dequantizes(call, problem)) return "we have no kernel for it";
    if (!must_route_scaled())
      return reason_to_decline_on_gpu(call.a.device(), problem, options_of(call));
  }
  return nullptr;
}

namespace forms {

OptionalTensor scaled_mm(const Tensor& a, const Tensor& b, const Tensor& scale_a,
                         const Tensor& scale_b, const OptionalTensor& bias,
                         const OptionalTensor& scale_result, OptionalDtype dtype, bool fast_sums) {
  const Keywords keywords = scaled_keywords(dtype, a, kNoTensor);
  return route_inferred(scaled_call(a, b, scale_a, scale_b, tensor_or_none(bias), keywords),
                        scale_result, fast_sums, kNoTensor);
}

Tensor* scaled_mm_out(const Tensor& a, const Tensor& b, const Tensor& scale_a,
                      const Tensor& scale_b, const OptionalTensor& bias,
                      const OptionalTensor& scale_result, OptionalDtype dtype, bool fast_sums,
                      Tensor& out) {
  const Call call =
      scaled_call(a, b, scale_a, scale_b, tensor_or_none(bias), scaled_keywords(dtype, a, out));
  return written(route_inferred(call, scale_result, fast_sums, out), out);
}

OptionalTensor scaled_mm_v2(const Tensor& a, const Tensor& b, ScaleList scale_a,
                            at::IntArrayRef recipe_a, at::IntArrayRef swizzle_a, ScaleList scale_b,
                            at::IntArrayRef recipe_b, at::IntArrayRef swizzle_b,
                            const OptionalTensor& bias, OptionalDtype dtype,
                            at::IntArrayRef contraction, bool fast_sums) {
  if (!contraction.empty()) return std::nullopt;
  return route_recipes(a, b, {scale_a, recipe_a, swizzle_a}, {scale_b, recipe_b, swizzle_b},
                       tensor_or_none(bias), dtype, fast_sums, kNoTensor);
}

Tensor* scaled_mm_v2_out(const Tensor& a, const Tensor& b, ScaleList scale_a,
                         at::IntArrayRef recipe_a, at::IntArrayRef swizzle_a, ScaleList scale_b,
                         at::IntArrayRef recipe_b, at::IntArrayRef swizzle_b,
                         const OptionalTensor& bias, OptionalDtype dtype,
                         at::IntArrayRef contraction, bool fast_sums, Tensor& out) {
  if (!contraction.empty()) return nullptr;
  return written(route_recipes(a, b, {scale_a, recipe_a, swizzle_a}, {scale_b, recipe_b, swizzle_b},
                               tensor_or_none(bias), dtype, fast_sums, out),
                 out);
}

OptionalTensor scaled_grouped_mm(const Tensor& a, const Tensor& b, const Tensor& scale_a,
                                 const Tensor& scale_b, const OptionalTensor& offs,
                                 const OptionalTensor& bias, const OptionalTensor& scale_result,
                                 OptionalDtype dtype, bool fast_sums) {
  if (bias || scale_result) return std::nullopt;
  return route_scaled_groups(
      "_scaled_grouped_mm",
      scaled_grouped_call(a, b, scale_a, scale_b, tensor_or_none(offs), {dtype, {}, {}}),
      fast_sums);
}

OptionalTensor scaled_grouped_mm_v2(const Tensor& a, const Tensor& b, GroupedScaleList scale_a,
                                    at::IntArrayRef recipe_a, at::IntArrayRef swizzle_a,
                                    GroupedScaleList scale_b, at::IntArrayRef recipe_b,
                                    at::IntArrayRef swizzle_b, const OptionalTensor& offs,
                                    const OptionalTensor& bias, OptionalDtype dtype,
                                    at::IntArrayRef contraction, bool fast_sums) {
  const Scaling of_a(scale_a, recipe_a, swizzle_a);
  const Scaling of_b(scale_b, recipe_b, swizzle_b);
  if (bias || !contraction.empty() || of_a.recipe != Recipe::RowWise ||
      of_b.recipe != Recipe::RowWise) {
    return std::nullopt;
  }
  return route_scaled_groups(
      "_scaled_grouped_mm_v2",
      scaled_grouped_call(a, b, of_a.scales, of_b.scales, tensor_or_none(offs), {dtype, {}, {}}),
      fast_sums);
}

}  // namespace forms
}  // namespace mygemm::binding
