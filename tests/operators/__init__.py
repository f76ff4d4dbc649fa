"""Tests of what PyTorch expects of an operator, on CPU and CUDA tensors."""
