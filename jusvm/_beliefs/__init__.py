"""Bounds on the belief of a kernel model: a proof from below, and a search from above."""
