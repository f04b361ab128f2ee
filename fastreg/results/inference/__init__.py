"""P-values, quantiles and tests, on the host."""
