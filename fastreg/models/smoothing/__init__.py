"""Nonparametric regression on sorted rows."""
