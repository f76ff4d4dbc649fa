// The checks of a quantised weight, and the private operators that make, read and convert one.
#include "binding/quantized_weight.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "binding/checks.h"
#include "binding/operators.h"
#include "binding/quantized_operators.h"
#include "binding/quantized_packing.h"

namespace mygemm::binding {
namespace {

using at::Tensor;

WeightFormat weight_format_of(std::string_view name) {
  constexpr std::array<std::string_view, 5> kNames{"int4", "int4_offset", "int8", "fp8", "mxfp4"};
  const auto* const found = std::find(kNames.begin(), kNames.end(), name);
  TORCH_CHECK_VALUE(found != kNames.end(), "mygemm: unknown format '", name,
                    "'; the choices are 'int4', 'int8', 'fp8' and 'mxfp4'");
  return static_cast<WeightFormat>(found - kNames.begin() + 1);
}

at::ScalarType activation_dtype_of(std::int64_t code, WeightFormat format) {
  const at::ScalarType dtype = *keywords_of(code, {}, {}).out_dtype;
  TORCH_CHECK_VALUE(is_summed_in_float32(dtype),
                    "mygemm: a quantised weight's dtype must be float16, bfloat16 or float32, not ",
                    spelled(dtype));
  TORCH_CHECK_VALUE(format != WeightFormat::int4_offset || dtype != at::kFloat,
                    "mygemm: int4 with offsets has no float32 form");
  return dtype;
}

/// The kernels know few group sizes. A multiple of one is stored as that, with its scale repeated.
std::int64_t stored_group_size(WeightFormat format, std::int64_t group_size) {
  if (format == WeightFormat::mxfp4) {
    TORCH_CHECK_VALUE(group_size == kSmallestGroup, "mygemm: mxfp4 has groups of ", kSmallestGroup,
                      ", not ", group_size);
  }
  const std::int64_t unit = has_4_bits(format) ? kSmallestGroup : kWeightTileK;
  TORCH_CHECK_VALUE(group_size >= 0 && group_size % unit == 0, "mygemm: a group of ",
                    has_4_bits(format) ? 4 : 8, "-bit weights must be a row or a multiple of ",
                    unit, ", not ", group_size);
  return group_size == 0 ? 0 : std::gcd(group_size, std::int64_t{kWeightTileK});
}

std::int64_t group_count(std::int64_t k, std::int64_t group_size) {
  return group_size == 0 ? 1 : ceil_div(k, group_size);
}

Tensor aligned_for_kernels(const Tensor& tensor) {
  const bool suits = tensor.is_contiguous() && !tensor.is_neg() &&
                     reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr()) % 16 == 0;
  return suits ? tensor : tensor.clone(at::MemoryFormat::Contiguous);
}

std::tuple<Tensor, Tensor> pack_weight(const Tensor& codes, const Tensor& scales,
                                       const std::optional<Tensor>& zeros, std::string_view name,
                                       std::int64_t group_size, std::int64_t dtype_code) {
  const WeightFormat format = weight_format_of(name);
  const at::ScalarType dtype = activation_dtype_of(dtype_code, format);
  const std::int64_t stored = stored_group_size(format, group_size);
  TORCH_CHECK_VALUE((codes.dim() == 2 || codes.dim() == 3) && codes.numel() > 0,
                    "mygemm: a quantised weight must be (N, K) or (E, N, K), and not empty, but "
                    "has shape ",
                    codes.sizes());
  TORCH_CHECK(codes.scalar_type() == (has_4_bits(format) ? at::kByte : at::kChar) &&
                  (scales.scalar_type() == at::kByte) == (format == WeightFormat::mxfp4) &&
                  zeros.has_value() == is_int4(format),
              "mygemm::_pack_quantized: these are not the tensors of ", name);

  const std::int64_t k = codes.size(-1);
  c10::DimVector sizes(codes.sizes());
  sizes.back() = group_count(k, group_size);
  const auto repeated = [&](const Tensor& groups, const char* part) {
    if (!groups.defined()) return groups;
    TORCH_CHECK_VALUE(groups.sizes() == at::IntArrayRef(sizes), "mygemm: the ", part,
                      " of a weight ", codes.sizes(), " must have shape ", at::IntArrayRef(sizes),
                      ", not ", groups.sizes());
    if (group_size == stored) return groups;
    return groups.repeat_interleave(group_size / stored, -1).narrow(-1, 0, ceil_div(k, stored));
  };
  return pack({codes, repeated(scales, "scales"), repeated(tensor_or_none(zeros), "zero points")},
              format, stored, dtype);
}

void unpack_weight(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::IValue* fields = arguments_of(op, stack);
  QuantizedWeight weight(fields, "_unpack_quantized", "the weight");
  const Quantized stored = weight.stored();
  const std::int64_t step =
      stored.group_size == 0 ? 1 : fields[kWeightGroupSize].toInt() / stored.group_size;
  const auto copy = [](const Tensor& part, std::int64_t every) {
    return part.slice(-1, 0, {}, every).clone(at::MemoryFormat::Contiguous);
  };
  const auto [codes, scales, zeros] = unpack(stored);
  return_from(op, stack, copy(codes, 1), copy(scales, step),
              zeros.defined() ? c10::IValue(copy(zeros, step)) : c10::IValue());
}

void dequantize_weight(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  QuantizedWeight weight(arguments_of(op, stack), "_dequantize", "the weight");
  return_from(op, stack, weight.dequantized());
}

void convert_weight_scales(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  c10::IValue* fields = arguments_of(op, stack);
  convert_weight(fields, "_convert_scales", "the weight",
                 activation_dtype_of(fields[kWeightFields].toInt(), WeightFormat::none));
  return_from(op, stack, fields[kWeightScales].toTensor().clone());
}

}  // namespace

std::string weight_schema(const char* prefix) {
  return c10::str("Tensor ", prefix, "data, Tensor ", prefix, "scales, Tensor? ", prefix,
                  "order, str ", prefix, "format, int ", prefix, "group_size, int ", prefix,
                  "n, int ", prefix, "k, int ", prefix, "dtype");
}

QuantizedWeight::QuantizedWeight(const c10::IValue* fields, const char* op, const char* name)
    : op_(op),
      name_(name),
      data_(tensor_or_none(fields[kWeightData])),
      scales_(tensor_or_none(fields[kWeightScales])),
      order_(tensor_or_none(fields[kWeightOrder])),
      format_(weight_format_of(fields[kWeightFormat].toStringView())),
      group_size_(stored_group_size(format_, fields[kWeightGroupSize].toInt())),
      n_(fields[kWeightN].toInt()),
      k_(fields[kWeightK].toInt()),
      dtype_(activation_dtype_of(fields[kWeightDtype].toInt(), format_)) {
  // Padded, the sizes must still be within the limit.
  constexpr std::int64_t kLimit = kMaxExtent - kWeightTileK;
  TORCH_CHECK(n_ > 0 && k_ > 0 && n_ <= kLimit && k_ <= kLimit, "mygemm::", op, ": N and K of ",
              name, " must be from 1 to ", kLimit, ", but are ", n_, " and ", k_);
  check_dense(op, data_, "data");
  check_dense(op, scales_, "scales");
  TORCH_CHECK(!is_stack() || holds(scales_.sym_size(0).sym_gt(0)), "mygemm::", op, ": ", name,
              " is a stack of no experts");
  const std::int64_t rows = round_up(n_, kWeightTileN);
  check_tensor(scales_, "scales", at::kInt, {words_per_row(format_, group_size_, k_), rows});
  if (has_4_bits(format_)) {
    check_tensor(data_, "data", at::kInt, {rows / 8, ceil_div(k_, kWeightTileK), 32, 4});
  } else {
    check_tensor(data_, "data", at::kChar, {n_, round_up(k_, kWeightRowBytes)});
  }
  if (order_.defined()) {
    check_dense(op, order_, "order");
    check_tensor(order_, "order", at::kInt, {k_});
  }
}

void QuantizedWeight::check_tensor(const Tensor& tensor, const char* part, at::ScalarType dtype,
                                   at::IntArrayRef matrix_sizes) const {
  c10::SymDimVector expected;
  if (is_stack()) expected.push_back(scales_.sym_size(0));
  expected.append(matrix_sizes.begin(), matrix_sizes.end());
  TORCH_CHECK(tensor.scalar_type() == dtype && has_shape(tensor, expected), "mygemm::", op_,
              ": the ", part, " of ", name_, " must be ", spelled(dtype), " of shape ",
              c10::SymIntArrayRef(expected), ", not ", spelled(tensor.scalar_type()), " of shape ",
              tensor.sym_sizes());
  TORCH_CHECK(tensor.device() == device(), "mygemm::", op_, ": the data of ", name_, " is on ",
              device(), ", but its ", part, " on ", tensor.device());
}

c10::SymDimVector QuantizedWeight::sizes() const {
  if (is_stack()) return {scales_.sym_size(0), n_, k_};
  return {c10::SymInt(n_), c10::SymInt(k_)};
}

Quantized QuantizedWeight::stored() {
  check_memory(op_, data_, "data");
  check_memory(op_, scales_, "scales");
  check_memory(op_, order_, "order");
  data_ = aligned_for_kernels(data_);
  scales_ = aligned_for_kernels(scales_);
  return {data_, scales_, format_, group_size_, n_, k_, dtype_};
}

Tensor QuantizedWeight::dequantized() {
  if (data_.is_meta()) return at::empty_symint(sizes(), options());
  const Tensor values = dequantize(stored());
  if (!order_.defined()) return values;
  return values.gather(-1, order_.argsort(/*stable=*/true, -1).unsqueeze(-2).expand_as(values));
}

void convert_weight(c10::IValue* fields, const char* op, const char* name, at::ScalarType dtype) {
  const QuantizedWeight weight(fields, op, name);
  fields[kWeightScales] = converted_scales(fields[kWeightScales].toTensor(),
                                           weight_format_of(fields[kWeightFormat].toStringView()),
                                           weight.dtype(), dtype);
  fields[kWeightDtype] = static_cast<std::int64_t>(dtype);
}

TORCH_LIBRARY_FRAGMENT(mygemm, library) {
  using Key = c10::DispatchKey;
  using torch::CppFunction;
  const std::string weight = weight_schema();
  library.def(
      "_pack_quantized(Tensor codes, Tensor scales, Tensor? zeros, str format, int group_size, "
      "int dtype) -> (Tensor, Tensor)",
      TORCH_FN(pack_weight));
  library.def(c10::str("_unpack_quantized(", weight, ") -> (Tensor, Tensor, Tensor?)").c_str(),
              CppFunction::makeFromBoxedFunction<unpack_weight>());
  library.def(c10::str("_convert_scales(", weight, ", int to) -> Tensor").c_str(),
              CppFunction::makeFromBoxedFunction<convert_weight_scales>());
  define(library, c10::str("_dequantize(", weight, ") -> Tensor"));
  library.impl("_dequantize", Key::Autograd, CppFunction::makeFallthrough());
  implement_everywhere<dequantize_weight>(library, "_dequantize");
}

}  // namespace mygemm::binding
