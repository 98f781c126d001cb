"""Holds what all readers do alike: listing, choosing and unpacking files, and numbering labels."""
