"""xarray objects and Dask arrays."""
