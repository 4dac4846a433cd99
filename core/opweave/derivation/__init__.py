"""Gradients for elementwise ops that declare none: their scalar functions, run on tensors."""
