"""The hot loops of the cpu backend. Nothing here imports the rest of the package."""
