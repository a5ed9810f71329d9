"""The fitted models."""
