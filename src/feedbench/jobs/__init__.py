"""Runs comparisons. All that touches a framework or a user's code is a job in child processes."""
