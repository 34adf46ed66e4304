"""Henderson's equations, for models from formulas."""
