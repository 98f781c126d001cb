"""`feedbench cache` follows caches from epoch to epoch, and looks after those on disk."""
