"""TFRecord and WebDataset shards."""
