"""Exports for devices that have no TensorFlow: ONNX, LiteRT and Apache TVM."""
