"""Runs a user's command, or a block of code, under the probe."""
