"""The solver for any kernel and any functionals, in cubic time."""
