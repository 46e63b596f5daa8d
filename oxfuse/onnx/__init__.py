"""ONNX: the operator table, which needs no onnx package, and the reader, which does."""
