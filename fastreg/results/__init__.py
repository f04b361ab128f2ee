"""Fit objects, and what is read from them."""
