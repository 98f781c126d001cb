"""Describes each model once, and builds it in TensorFlow or PyTorch from the same weights."""
