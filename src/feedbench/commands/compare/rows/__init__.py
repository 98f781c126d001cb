"""Turns what is known of each candidate into the Result's rows."""
