"""Holds what the IDX, NumPy and HDF5 readers share."""
