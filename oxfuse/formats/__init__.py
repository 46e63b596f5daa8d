"""The files that are not ONNX models: JSON graphs, and tensors in several formats."""
