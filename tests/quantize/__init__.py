"""Quantised weights: their formats, the layers that hold them, and checkpoints."""
