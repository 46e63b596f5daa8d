"""Loading, optimizing and compiling, and the compiled model."""
