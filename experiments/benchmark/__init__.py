"""Benchmarks of each feature against the fastest comparable library, called its peer."""
