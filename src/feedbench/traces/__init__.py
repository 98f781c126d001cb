"""What ran outside feedbench: profiler traces, and the probe in a user's script."""
