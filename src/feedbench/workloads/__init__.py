"""Defines workloads and their recipes, and lowers the recipes to each framework.

A *lowering* carries out a recipe: `reference` plainly, and `on_host`, `on_tensorflow` and `on_dali`
for speed.
"""
