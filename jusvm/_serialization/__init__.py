"""The files that hold saved models."""
