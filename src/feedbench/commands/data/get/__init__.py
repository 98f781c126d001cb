"""Named datasets, by their cards."""
