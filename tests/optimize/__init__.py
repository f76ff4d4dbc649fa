"""Tests of optimize(model), on tiny random transformers models."""
