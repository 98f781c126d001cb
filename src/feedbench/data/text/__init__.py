"""Text files, labelled texts and corpora."""
