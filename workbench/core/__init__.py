"""Shared foundations: errors, input validation, arithmetic and linear functionals."""
