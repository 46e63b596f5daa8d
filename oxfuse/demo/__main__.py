"""`oxfuse verify` on the bundled model. Arguments go to that command."""

import sys
from importlib import resources

from oxfuse.cli import main

MODEL = resources.files("oxfuse.demo") / "encoder.onnx"

if __name__ == "__main__":
    main(["verify", str(MODEL), "--mask", "mask", *sys.argv[1:]])
