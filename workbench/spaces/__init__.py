"""Reproducing kernel Hilbert spaces, adjoints and normal equations."""
