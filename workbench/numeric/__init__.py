"""Numerical algorithms on arrays, in any arithmetic. This package does not import SymPy."""
