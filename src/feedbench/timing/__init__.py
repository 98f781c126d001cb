"""Turns timelines into rates, idle time and verdicts, in pure functions on NumPy alone."""
