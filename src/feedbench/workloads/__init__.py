"""Recipes, their lowerings to each framework, and the named workloads."""
