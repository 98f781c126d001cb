"""`feedbench trace` says when each GPU of a profiler's trace was idle, and why."""
