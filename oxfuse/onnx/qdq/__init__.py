"""`qdq="integer"`: products of dequantized operands, read as integer ones. docs/quantized.md defines it."""

# The values of the option `qdq`.
READINGS = AS_WRITTEN, INTEGER = "float", "integer"
