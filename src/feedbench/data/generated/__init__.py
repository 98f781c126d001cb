"""Writers of the built-in data."""
