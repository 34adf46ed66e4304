"""Numerical covariances and state-space forms, for the solvers."""
