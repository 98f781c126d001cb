"""The jobs of a comparison, which run in child processes."""
