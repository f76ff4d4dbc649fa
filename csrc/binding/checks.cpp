#include "binding/checks.h"

#include <string>

#include "binding/describe.h"
#include "binding/scales.h"
#include "binding/settings.h"
#include "planner/planner.h"

namespace mygemm::binding {
namespace {

// TORCH_CHECK evaluates its message only when it fails, so a good call builds no string.
std::string prefix(const Call& call) { return c10::str("mygemm::", name_of(call.op), ": "); }

std::string shapes(const Call& call) {
  return c10::str("a has shape ", call.a.sym_sizes(), " and b has shape ", call.b.sym_sizes());
}

void check_storage(const Call& call, const at::Tensor& tensor, const char* name) {
  check_dense(name_of(call.op), tensor, name);
  TORCH_CHECK(tensor.device() == call.a.device(), prefix(call),
              "tensors must be on one device, but a is on ", call.a.device(), " and ", name,
              " is on ", tensor.device());
}

void check_extents(const Call& call, const at::Tensor& tensor) {
  for (const c10::SymInt& size : tensor.sym_sizes()) {
    // A symbolic size is checked when the real call comes, which spares the graph a guard.
    TORCH_CHECK(size.is_symbolic() || size <= kMaxExtent, prefix(call), "no size may exceed ",
                kMaxExtent, ", but ", shapes(call));
  }
}

void check_ranks(const Call& call) {
  if (call.op == Operator::scaled_mm) {
    TORCH_CHECK(call.a.dim() >= 2 && call.b.dim() == 2, prefix(call),
                "a must be at least 2-D and b must be 2-D, but ", shapes(call));
    return;
  }
  if (takes_groups(call.op)) {
    const auto fits = [](const at::Tensor& operand) {
      return operand.dim() == 2 || operand.dim() == 3;
    };
    TORCH_CHECK(fits(call.a) && fits(call.b), prefix(call), "a and b must each be 2-D or 3-D, but ",
                shapes(call));
    return;
  }
  const bool takes_either = call.op == Operator::symmetric_mm;
  const std::int64_t rank = takes_either && call.a.dim() == 3 ? 3 : rank_of(call.op);
  TORCH_CHECK(call.a.dim() == rank && call.b.dim() == rank, prefix(call), "a and b must be ",
              takes_either ? "both 2-D or both 3" : c10::str(rank), "-D, but ", shapes(call));
}

void check_operand_shapes(const Call& call) {
  check_ranks(call);
  const c10::SymIntArrayRef a = call.a.sym_sizes();
  const c10::SymIntArrayRef b = call.b.sym_sizes();
  TORCH_CHECK(a.size() == 2 || b.size() == 2 || holds(a[0].sym_eq(b[0])), prefix(call),
              "a and b must have the same batch size, but ", shapes(call));
  TORCH_CHECK(holds(a.back().sym_eq(b[b.size() - 2])), prefix(call),
              "a must have as many columns as b has rows, but ", shapes(call));
  check_extents(call, call.a);
  check_extents(call, call.b);
}

bool broadcasts(c10::SymIntArrayRef from, c10::SymIntArrayRef to) {
  if (from.size() > to.size()) return false;
  to = to.slice(to.size() - from.size());
  for (std::size_t i = 0; i < from.size(); ++i) {
    if (!holds(from[i].sym_eq(to[i]) | from[i].sym_eq(1))) return false;
  }
  return true;
}

/// The dtype other than its own in which a product of `dtype` can be returned, if there is one.
std::optional<at::ScalarType> wide_dtype(at::ScalarType dtype) {
  if (dtype == at::kHalf || dtype == at::kBFloat16) return at::kFloat;
  if (dtype == at::kChar || dtype == at::kByte) return at::kInt;
  return std::nullopt;
}

bool is_float8(at::ScalarType dtype) {
  return dtype == at::kFloat8_e4m3fn || dtype == at::kFloat8_e5m2;
}

/// One operand is bfloat16 and the other float32.
bool is_mixed(const Call& call) {
  const at::ScalarType a = call.a.scalar_type();
  const at::ScalarType b = call.b.scalar_type();
  return (a == at::kBFloat16 && b == at::kFloat) || (a == at::kFloat && b == at::kBFloat16);
}

void check_dtypes(const Call& call) {
  // Without the option, such a pair is more likely a mistake, which torch.mm reports too.
  if (is_mixed(call) && call.keywords.out_dtype == at::kFloat) return;
  const at::ScalarType dtype = call.a.scalar_type();
  TORCH_CHECK(call.b.scalar_type() == dtype, prefix(call),
              "a and b must have the same dtype, but a is ", spelled(dtype), " and b is ",
              spelled(call.b.scalar_type()),
              is_mixed(call) ? "; pass out_dtype=torch.float32 to multiply them as they are" : "");
  TORCH_CHECK(!is_float8(dtype), prefix(call), spelled(dtype),
              " is not supported here; call scaled_mm");
  TORCH_CHECK(dtype_of(dtype).has_value(), prefix(call), spelled(dtype),
              " is not supported; the dtypes are float16, bfloat16, float32, float64, complex64, "
              "complex128, int8, uint8, int16, int32 and int64");
  const std::optional<at::ScalarType> wide = wide_dtype(dtype);
  TORCH_CHECK_VALUE(call.out_dtype() == dtype || call.out_dtype() == wide, prefix(call),
                    "out_dtype must be ", spelled(dtype), wide ? " or " + spelled(*wide) : "",
                    " for operands of ", spelled(dtype), ", not ", spelled(call.out_dtype()));
}

/// A row for each group or, where N is cut, a column.
void check_bias_of_groups(const Call& call) {
  const c10::SymInt groups = (call.is_grouped() ? call.offs : call.a).sym_size(0);
  const c10::SymInt length = call.cut() == Cut::n ? call.a.sym_size(-2) : call.b.sym_size(-1);
  const c10::SymIntArrayRef bias = call.c.sym_sizes();
  TORCH_CHECK(bias.size() == 2 && holds(bias[0].sym_eq(groups) & bias[1].sym_eq(length)),
              prefix(call), "bias must have shape [", groups, ", ", length, "], not ", bias);
}

void check_c(const Call& call) {
  const char* name = name_of_c(call.op);
  check_storage(call, call.c, name);
  const at::ScalarType dtype = call.c.scalar_type();
  TORCH_CHECK(dtype == at::kFloat || !is_mixed(call), prefix(call), name,
              " must be torch.float32 when the operands' dtypes differ, not ", spelled(dtype));
  TORCH_CHECK(dtype == call.a.scalar_type() || dtype == call.out_dtype(), prefix(call), name,
              " must have the dtype of the operands (", spelled(call.a.scalar_type()),
              ") or of the result (", spelled(call.out_dtype()), "), not ", spelled(dtype));
  if (call.op == Operator::grouped_mm) return check_bias_of_groups(call);
  const c10::SymDimVector result = result_sizes(call);
  TORCH_CHECK(broadcasts(call.c.sym_sizes(), result), prefix(call), name, " has shape ",
              call.c.sym_sizes(), ", which does not broadcast to the result's ",
              c10::SymIntArrayRef(result));
}

void check_factor(const Call& call, const at::Scalar& factor, const char* name) {
  TORCH_CHECK(!factor.isComplex() || call.a.is_complex() || factor.toComplexDouble().imag() == 0,
              prefix(call), name, " must be real for operands of ", spelled(call.a.scalar_type()),
              ", not ", factor.toComplexDouble());
}

constexpr const char* kScaledFloats =
    " must be torch.bfloat16, torch.float16 or torch.float32, not ";

/// One value, or one for each of the result's columns.
void check_scaled_bias(const Call& call) {
  check_storage(call, call.c, "bias");
  const c10::SymInt sizes[] = {1, call.b.sym_size(1)};
  const c10::SymIntArrayRef row = sizes;
  TORCH_CHECK(broadcasts(call.c.sym_sizes(), row), prefix(call),
              "bias must have one element, or shape ", row.slice(1), " or ", row, ", not ",
              call.c.sym_sizes());
  TORCH_CHECK(is_summed_in_float32(call.c.scalar_type()), prefix(call), "bias", kScaledFloats,
              spelled(call.c.scalar_type()));
}

/// The leading dimensions of A are folded into its rows.
void check_folded_rows(const Call& call) {
  double rows = 1;
  for (const c10::SymInt& size : call.a.sym_sizes().slice(0, call.a.dim() - 1))
    rows *= static_cast<double>(size.maybe_as_int().value_or(1));
  TORCH_CHECK(rows <= static_cast<double>(kMaxExtent), prefix(call), "a may have at most ",
              kMaxExtent, " rows in all, but ", shapes(call));
}

void check_scaled_product(const Call& call) {
  const at::ScalarType a = call.a.scalar_type();
  const at::ScalarType b = call.b.scalar_type();
  const bool takes_int8 = call.op == Operator::scaled_mm;
  TORCH_CHECK((is_float8(a) && is_float8(b)) || (takes_int8 && a == at::kChar && b == at::kChar),
              prefix(call), "a and b must ", takes_int8 ? "both be torch.int8, or each" : "each be",
              " torch.float8_e4m3fn or torch.float8_e5m2, but a is ", spelled(a), " and b is ",
              spelled(b));
  TORCH_CHECK_VALUE(is_summed_in_float32(call.out_dtype()), prefix(call), "out_dtype",
                    kScaledFloats, spelled(call.out_dtype()));
  if (!call.is_grouped()) check_folded_rows(call);
  check_storage(call, call.scale_a, "scale_a");
  check_storage(call, call.scale_b, "scale_b");
  check_scale_shapes(call);
  TORCH_CHECK(call.scale_a.scalar_type() == at::kFloat && call.scale_b.scalar_type() == at::kFloat,
              prefix(call), "the scales must be torch.float32, but scale_a is ",
              spelled(call.scale_a.scalar_type()), " and scale_b is ",
              spelled(call.scale_b.scalar_type()));
  if (call.has_c()) check_scaled_bias(call);
}

void check_symmetric_product(const Call& call) {
  TORCH_CHECK(holds(call.a.sym_size(-2).sym_eq(call.b.sym_size(-1))), prefix(call),
              "the result must be square, but ", shapes(call));
  const at::ScalarType dtype = call.a.scalar_type();
  const bool is_taken = is_summed_in_float32(dtype) || dtype == at::kDouble ||
                        dtype == at::kComplexFloat || dtype == at::kComplexDouble;
  TORCH_CHECK(is_taken && call.b.scalar_type() == dtype, prefix(call),
              "a and b must share one of float16, bfloat16, float32, float64, complex64 and "
              "complex128, but a is ",
              spelled(dtype), " and b is ", spelled(call.b.scalar_type()));
}

/// Their values are not checked: on a GPU, reading them would wait for it.
void check_offsets(const Call& call) {
  const at::Tensor& offs = call.offs;
  check_storage(call, offs, "offs");
  TORCH_CHECK(offs.scalar_type() == at::kInt, prefix(call), "offs must be torch.int32, not ",
              spelled(offs.scalar_type()));
  TORCH_CHECK(offs.dim() == 1, prefix(call), "offs must be 1-D, but has shape ", offs.sym_sizes());
  const c10::SymInt groups = offs.sym_size(0);
  TORCH_CHECK(groups.is_symbolic() || groups <= kMaxExtent, prefix(call), "no size may exceed ",
              kMaxExtent, ", but offs has shape ", offs.sym_sizes());
  const at::Tensor& stack = call.cut() == Cut::n ? call.a : call.b;
  TORCH_CHECK(stack.dim() == 2 || holds(groups.sym_eq(stack.sym_size(0))), prefix(call),
              "offs must have an entry for each of the ", stack.sym_size(0), " groups, but has ",
              groups, "; ", shapes(call));
}

void check_groups(const Call& call) {
  const bool is_batch = call.a.dim() == 3 && call.b.dim() == 3;
  TORCH_CHECK(call.is_grouped() != is_batch, prefix(call),
              is_batch ? "offs must be None when both operands are 3-D; "
                       : "offs is needed to cut a 2-D operand into groups; ",
              shapes(call));
  if (call.is_grouped()) check_offsets(call);
}

void check_grouped_dtypes(const Call& call) {
  const at::ScalarType dtype = call.a.scalar_type();
  TORCH_CHECK(
      (is_summed_in_float32(dtype) || dtype == at::kDouble) && call.b.scalar_type() == dtype,
      prefix(call), "a and b must share one of float16, bfloat16, float32 and float64, but a is ",
      spelled(dtype), " and b is ", spelled(call.b.scalar_type()));
}

void check_up(const Call& call) {
  const at::Tensor& up = call.up();
  check_storage(call, up, "up");
  TORCH_CHECK(up.dim() == 2 &&
                  holds(up.sym_size(0).sym_eq(call.b.sym_size(0)) &
                        up.sym_size(1).sym_eq(call.b.sym_size(1))) &&
                  up.dtype() == call.b.dtype(),
              prefix(call), "up must have the shape and dtype of b, but has shape ", up.sym_sizes(),
              " and is ", spelled(up.scalar_type()));
}

void check_names(const Call& call) {
  reporting_refusals(call.op, [&keywords = call.keywords] {
    if (keywords.precision) parse_precision(*keywords.precision);
    if (keywords.kernel) planner::check_kernel_name(*keywords.kernel);
  });
}

}  // namespace

std::string spelled(at::ScalarType dtype) {
  return c10::str("torch.", c10::getDtypeNames(dtype).first);
}

void check_dense(const char* op, const at::Tensor& tensor, const char* name) {
  TORCH_CHECK(tensor.defined(), "mygemm::", op, ": ", name, " must be a tensor, not None");
  TORCH_CHECK(!tensor.is_nested(), "mygemm::", op, ": ", name, " must not be a nested tensor");
  TORCH_CHECK(tensor.layout() == at::kStrided, "mygemm::", op, ": ", name,
              " must be dense, but its layout is ", tensor.layout(), "; call to_dense() first");
}

void check_beside_x(const char* op, const at::Tensor& tensor, const char* name,
                    const at::Tensor& x) {
  check_dense(op, tensor, name);
  TORCH_CHECK(tensor.device() == x.device(), "mygemm::", op,
              ": tensors must be on one device, but x is on ", x.device(), " and ", name, " is on ",
              tensor.device());
}

void check_like_x(const char* op, const at::Tensor& tensor, const char* name, const at::Tensor& x) {
  check_beside_x(op, tensor, name, x);
  TORCH_CHECK(x.is_floating_point() && x.element_size() > 1, "mygemm::", op,
              ": x must be float16, bfloat16, float32 or float64, not ", spelled(x.scalar_type()));
  TORCH_CHECK(tensor.dtype() == x.dtype(), "mygemm::", op, ": ", name,
              " must have the dtype of x, ", spelled(x.scalar_type()), ", not ",
              spelled(tensor.scalar_type()));
}

bool lacks_memory(const at::Tensor& tensor) {
  return tensor.defined() && (tensor.is_cuda() || tensor.is_cpu()) && tensor.has_storage() &&
         !tensor.unsafeGetTensorImpl()->storage_initialized();
}

void check_memory(const char* op, const at::Tensor& tensor, const char* name) {
  TORCH_CHECK(!lacks_memory(tensor), "mygemm::", op, ": ", name, " has shape ", tensor.sizes(),
              ", but its storage has been freed or was never allocated");
}

void check_memory(const Call& call) {
  const char* op = name_of(call.op);
  check_memory(op, call.a, "a");
  check_memory(op, call.b, "b");
  check_memory(op, call.c, name_of_c(call.op));
  check_memory(op, call.scale_a, "scale_a");
  check_memory(op, call.scale_b, "scale_b");
  check_memory(op, call.offs, "offs");
}

void check_arguments(const Call& call) {
  check_storage(call, call.a, "a");
  check_storage(call, call.b, "b");
  check_operand_shapes(call);
  check_names(call);
  if (takes_groups(call.op)) check_groups(call);
  if (call.is_scaled()) return check_scaled_product(call);
  if (call.op == Operator::symmetric_mm) check_symmetric_product(call);
  if (call.op == Operator::grouped_mm) check_grouped_dtypes(call);
  if (call.is_gated()) check_up(call);
  check_dtypes(call);
  if (call.has_c()) check_c(call);
  if (call.has_factors()) {
    check_factor(call, call.beta, "beta");
    check_factor(call, call.alpha, "alpha");
  }
  TORCH_CHECK(call.activation == Activation::none || call.a.is_floating_point(), prefix(call),
              "an activation needs floating-point operands, not ", spelled(call.a.scalar_type()));
}

void refuse_device(const Call& call) {
  const char* reason = call.a.is_cuda()
                           ? "this build of torch_gemm has no CUDA code; for an NVIDIA GPU, "
                             "reinstall it without MYGEMM_CUDA=OFF"
                           : "torch_gemm runs on CUDA and CPU tensors";
  C10_THROW_ERROR(NotImplementedError,
                  c10::str(prefix(call), "the tensors are on ", call.a.device(), ", but ", reason));
}

}  // namespace mygemm::binding
