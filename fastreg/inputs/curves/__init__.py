"""A user's function, its predictors, its start and its bounds become what a curve fit needs."""
