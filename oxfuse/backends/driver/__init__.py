"""What the core does for every backend: segments, fallback, control flow and boxes."""
