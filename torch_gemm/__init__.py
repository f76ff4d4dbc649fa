"""Fast matrix products for PyTorch, on GEMM kernels of our own.

Importing the package registers the operators in ``torch.ops.mygemm`` and changes nothing else.
"""

from torch_gemm import _distributed, _flops, _library, _vmap, nn, optim
from torch_gemm._experts import experts
from torch_gemm._explain import Candidate, Explanation, Refusal, explain, kernels
from torch_gemm._library import cmake_prefix_path
from torch_gemm._loss import linear_cross_entropy
from torch_gemm._operators import (
    addmm,
    baddbmm,
    bmm,
    gated_linear,
    gated_mlp,
    grouped_mm,
    linear,
    matmul,
    mm,
    product_operators,
    scaled_grouped_mm,
    scaled_mm,
    symmetric_mm,
)
from torch_gemm._optimize import (
    OptimizationRecord,
    OptimizationReport,
    optimization_report,
    optimize,
)
from torch_gemm._quantize import load_quantized, quantize
from torch_gemm._quantized_layers import QuantizedLinear
from torch_gemm._quantized_weight import QuantizedWeight, quantized_linear
from torch_gemm._routing import disable, enable, enabled, is_enabled
from torch_gemm._routing_report import RoutingRecord, RoutingReport, routing_report
from torch_gemm._settings import batch_invariant, is_batch_invariant, set_batch_invariant
from torch_gemm._tuning import tuning
from torch_gemm._version import __version__ as __version__

__all__ = [
    "Candidate",
    "Explanation",
    "OptimizationRecord",
    "OptimizationReport",
    "QuantizedLinear",
    "QuantizedWeight",
    "Refusal",
    "RoutingRecord",
    "RoutingReport",
    "addmm",
    "baddbmm",
    "batch_invariant",
    "bmm",
    "cmake_prefix_path",
    "disable",
    "enable",
    "enabled",
    "experts",
    "explain",
    "gated_linear",
    "gated_mlp",
    "grouped_mm",
    "is_batch_invariant",
    "is_enabled",
    "kernels",
    "linear",
    "linear_cross_entropy",
    "load_quantized",
    "matmul",
    "mm",
    "nn",
    "optim",
    "optimization_report",
    "optimize",
    "product_operators",
    "quantize",
    "quantized_linear",
    "routing_report",
    "scaled_grouped_mm",
    "scaled_mm",
    "set_batch_invariant",
    "symmetric_mm",
    "tuning",
]

_library.load()
_vmap.register()
_flops.register()
_distributed.register()
