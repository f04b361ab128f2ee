"""Least squares after a transform of the data that each fit estimates for itself."""
