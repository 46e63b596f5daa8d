"""From a graph to steps over buffers: what is fused, where each value lives, and for how long.

A plan holds for every size of the graph's symbols and for any processor.
"""
