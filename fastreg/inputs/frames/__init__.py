"""Data frames and formulas."""
