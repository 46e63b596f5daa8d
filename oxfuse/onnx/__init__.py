"""ONNX: the reader of models, and the table of operators."""
