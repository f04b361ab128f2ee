"""Results beside xarray and Dask."""
