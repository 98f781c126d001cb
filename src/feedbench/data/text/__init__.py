"""Decodes text files, and keeps what was parsed from them."""
