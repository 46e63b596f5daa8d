"""`oxfuse verify` on the bundled model. Arguments go to that command."""

import sys

from oxfuse.cli import main
from oxfuse.demo import MODEL

if __name__ == "__main__":
    main(["verify", str(MODEL), "--mask", "mask", *sys.argv[1:]])
