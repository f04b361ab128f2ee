"""Checks of least-squares fits: the influence of each row, and the adequacy of each model."""
