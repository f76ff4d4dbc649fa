// Each function of mygemm/operators.h hands every argument on, and has its gradient.
#include <ATen/TensorOperators.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/allclose.h>
#include <ATen/ops/baddbmm.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randn.h>
#include <mygemm/operators.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/cuda.h>

#include <functional>
#include <iostream>

namespace {

void expect_same(const char* name, const at::Tensor& ours, const at::Tensor& theirs,
                 const at::Tensor& input) {
  TORCH_CHECK(at::allclose(ours, theirs), name, " gives another result");
  const auto gradient = [&input](const at::Tensor& result) {
    return torch::autograd::grad({result.square().sum()}, {input})[0];
  };
  TORCH_CHECK(at::allclose(gradient(ours), gradient(theirs)), name, " gives another gradient");
}

void expect_error(const std::function<void()>& call, const char* reason) {
  std::string message;
  try {
    call();
  } catch (const c10::Error& error) {
    message = error.what();
  }
  TORCH_CHECK(message.find(reason) != std::string::npos, "no error mentions ", reason);
}

}  // namespace

int main() {
  const auto options = at::device(torch::cuda::is_available() ? at::kCUDA : at::kCPU);
  const auto random = [&options](at::IntArrayRef sizes) {
    return at::randn(sizes, options.dtype(at::kDouble));
  };
  const at::Tensor a = random({2, 3, 4}).requires_grad_();
  const at::Tensor b = random({2, 4, 5});
  const at::Tensor c = random({5});

  expect_same("mm", mygemm::mm(a[0], b[0]), a[0].mm(b[0]), a);
  expect_same("bmm", mygemm::bmm(a, b), a.bmm(b), a);
  expect_same("addmm", mygemm::addmm(c, a[0], b[0], 2, 3), at::addmm(c, a[0], b[0], 2, 3), a);
  expect_same("baddbmm", mygemm::baddbmm(c, a, b, 2, 3), at::baddbmm(c, a, b, 2, 3), a);
  expect_same("matmul", mygemm::matmul(a, b[0]), a.matmul(b[0]), a);
  expect_same("linear", mygemm::linear(a, b[0].t(), c, "relu"), (a.matmul(b[0]) + c).relu(), a);
  expect_same("symmetric_mm", mygemm::symmetric_mm(a, a.mT(), c[0], 2, 3),
              at::baddbmm(c[0], a, a.mT(), 2, 3), a);
  expect_same("gated_linear", mygemm::gated_linear(a, b[0].t(), b[1].t(), "relu"),
              a.matmul(b[0]).relu() * a.matmul(b[1]), a);
  expect_same("gated_mlp", mygemm::gated_mlp(a, b[0].t(), b[1].t(), b[0], "relu"),
              (a.matmul(b[0]).relu() * a.matmul(b[1])).matmul(b[0].t()), a);
  const at::Tensor first = at::full({3}, 0, options.dtype(at::kLong));
  expect_same("linear_cross_entropy", mygemm::linear_cross_entropy(a[0], b[0].t(), first, c, "sum"),
              -at::addmm(c, a[0], b[0]).log_softmax(1).select(1, 0).sum(), a);
  const at::Tensor ends = at::full({2}, 3, options.dtype(at::kInt));
  expect_same("grouped_mm", mygemm::grouped_mm(a[0], b, ends, c.expand({2, 5})),
              at::addmm(c, a[0], b[0]), a);

  const at::Tensor bytes = (4 * random({5, 5})).to(at::kChar);
  const at::Tensor wide = bytes.to(at::kFloat);
  const at::Tensor rows = wide[0], columns = wide[1], bias = wide[2];
  TORCH_CHECK(mygemm::scaled_mm(bytes, bytes, rows, columns, bias, at::kFloat)
                  .equal(wide.mm(wide) * rows.unsqueeze(1) * columns + bias));
  TORCH_CHECK(mygemm::scaled_mm(bytes, bytes, 0.5, 4, {}, at::kFloat).equal(2 * wide.mm(wide)));
  const at::Tensor fp8 = wide.to(at::kFloat8_e4m3fn);
  TORCH_CHECK(mygemm::scaled_grouped_mm(fp8, fp8.expand({2, 5, 5}), rows, columns.expand({2, 5}),
                                        ends + 2, at::kFloat)
                  .equal(mygemm::scaled_mm(fp8, fp8, rows, columns, {}, at::kFloat)));

  const at::Tensor narrow = random({3, 3}).to(at::kBFloat16);
  TORCH_CHECK(mygemm::mm(narrow, narrow, at::kFloat).scalar_type() == at::kFloat);
  expect_error([&] { mygemm::bmm(a, a); }, "as many columns as b has rows");
  expect_error([&] { mygemm::bmm(a, b, {}, "exact"); }, "unknown precision 'exact'");
  expect_error([&] { mygemm::bmm(a, b, {}, {}, "fastest"); }, "kernel");
  std::cout << "Every operator agrees\n";
}
