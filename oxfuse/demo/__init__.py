"""`python -m oxfuse.demo` runs a small bundled model everywhere it can, and compares the bits."""

from pathlib import Path

MODEL = Path(__file__).with_name("encoder.onnx")
