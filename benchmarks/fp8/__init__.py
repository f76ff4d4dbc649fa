"""Training in block-scaled fp8: its passes, its layers, a model's step, and the loss."""
