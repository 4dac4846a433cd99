"""Calls at sizes that have not been seen before, against ONNX Runtime and PyTorch eager."""
