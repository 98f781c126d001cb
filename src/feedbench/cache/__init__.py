"""Caches: their keys, the store that keeps them whole, and ways to measure and explain them."""
