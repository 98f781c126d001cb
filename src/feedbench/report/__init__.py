"""The Result, its file, and everything that is drawn from it alone."""
