"""Timelines from outside feedbench: profiler traces."""
