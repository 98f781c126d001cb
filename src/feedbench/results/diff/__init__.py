"""Two results: what each measured (`subjects`), what changed, and whether the `work` was alike."""
