"""`feedbench diff` says what changed between two results, and whether they did the same work."""
