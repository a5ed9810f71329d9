"""Accuracy on inexact tables against tuned baselines, by nested cross-validation."""
