"""Grids of fits, cross-validated."""
