"""Model formulas and their matrices."""
