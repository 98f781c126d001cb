"""Holds one module for each format, which says how its files are recognised and reads them.

To add a format, write a module here with a `FORMAT` (see `registry.Format`), and add it at the end
of `feedbench.names.FORMATS`.
"""
