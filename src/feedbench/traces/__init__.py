"""Reads profilers' traces, and works out where each GPU's time went.

A format's reader turns a file into a Recording. `linking` turns that into an Activity for each GPU,
which `kernels` and `collectives` analyse. `load` does the first two for a file or folder.
Both keep their events in a `spool`, so a trace need not fit in memory.
"""
