"""Holds what the TFRecord and WebDataset readers need to find records in shards."""
