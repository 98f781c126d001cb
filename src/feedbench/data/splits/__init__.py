"""Gives a validation or test split the numbers of its training split."""
