"""Times models from ONNX files beside ONNX Runtime."""
