"""What `data info` finds out about a source."""
