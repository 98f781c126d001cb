"""`feedbench data` describes data, and downloads it."""
