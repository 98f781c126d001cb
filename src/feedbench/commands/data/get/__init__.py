"""Downloads named datasets, each of which is described by a card."""
