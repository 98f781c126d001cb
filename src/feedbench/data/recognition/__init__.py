"""Tells a path's format from what its files hold."""
