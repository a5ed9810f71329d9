"""Optimisation algorithms, and the derivatives of their solutions."""
