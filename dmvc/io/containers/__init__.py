"""Files that hold arrays: MATLAB, NumPy, R, AnnData, MuData and zarr."""
