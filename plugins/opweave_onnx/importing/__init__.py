"""From an ONNX file to a function: reading, checking, and converting node by node."""
