"""The checks that a pipeline delivers the reference's data."""
