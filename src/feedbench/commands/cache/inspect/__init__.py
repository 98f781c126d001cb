"""`feedbench cache inspect` says what a cache on disk holds."""
