"""Kernel matrices as operators, and kernel sums computed in tiles."""
