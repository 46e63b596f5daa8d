"""`python -m oxfuse.demo` runs a small bundled model everywhere it can, and compares the bits."""
