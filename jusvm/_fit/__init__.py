"""The public fits: validate, pose the problem, solve, and attach the derivative."""
