"""Ways to write a graph in Python."""
