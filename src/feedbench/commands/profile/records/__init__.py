"""Reads what was recorded of a user's script, and gathers it for the rules."""
