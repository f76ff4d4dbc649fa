"""Tests of the kernels themselves: every plan is forced, through the public operators."""
