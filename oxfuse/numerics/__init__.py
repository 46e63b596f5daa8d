"""The numerical contract (docs/numerics.md) in NumPy: the bits that every backend must return."""
