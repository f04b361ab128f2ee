"""A module for each kind of result, beside the packages that they share."""
