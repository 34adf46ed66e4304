"""Operators and kernels in SymPy, and their accurate evaluation. No data."""
