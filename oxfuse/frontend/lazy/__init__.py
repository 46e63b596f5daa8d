"""Lazy tensors: calls are recorded one at a time, and compiled together when a value is needed."""
