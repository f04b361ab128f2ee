"""Ordinary and weighted least squares, on whose steps most other models build."""
