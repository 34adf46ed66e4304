"""Solvers for equally spaced signals, in the Fourier and wavelet domains."""
