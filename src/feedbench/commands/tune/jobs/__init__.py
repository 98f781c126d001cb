"""The jobs of `tune`, which run in child processes."""
