"""The typed, immutable graph of primitives that every front end builds and every backend runs."""
