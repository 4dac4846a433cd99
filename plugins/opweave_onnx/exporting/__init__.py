"""From a function to an ONNX file: rules lower each op, until only nodes of ONNX are left."""
