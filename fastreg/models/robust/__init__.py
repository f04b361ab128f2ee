"""M-estimation with a scale from the median absolute residual."""
