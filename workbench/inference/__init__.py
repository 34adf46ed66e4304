"""The estimation of variances and parameters, precision control and intervals."""
