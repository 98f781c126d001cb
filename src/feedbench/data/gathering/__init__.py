"""Finds the files that a pattern or a URL names, and tells which of them are the data."""
