"""From timelines and batches to metrics and verdicts. Pure functions, on NumPy alone."""
