"""Two results: what each measured (`subjects`), what changed, and whether they are alike."""
