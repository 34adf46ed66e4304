"""Gaussian linear algebra at given variances. The subpackages are independent."""
