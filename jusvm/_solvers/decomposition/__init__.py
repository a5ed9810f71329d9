"""The kernel dual, solved on one working set at a time."""
