"""Finds out and shows what the data at a path holds."""
