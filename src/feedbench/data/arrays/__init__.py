"""IDX, NumPy and HDF5 files."""
