"""Whole steps of unmodified models, with torch_gemm.enable() and without."""
