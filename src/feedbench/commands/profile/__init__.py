"""The result of `feedbench profile`: the rules that make its findings, its file and its text."""
