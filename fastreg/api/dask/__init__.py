"""Run any model on Dask's arrays and data frames."""
