"""Array mathematics: arrays in and out, with no knowledge of Dask, zarr or files."""
