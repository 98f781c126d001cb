"""The jobs of `ceiling`, which run in child processes, and each framework's ModelStep."""
