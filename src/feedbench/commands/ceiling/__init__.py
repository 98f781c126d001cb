"""`feedbench ceiling` times the model alone, on a batch that is already in place."""
