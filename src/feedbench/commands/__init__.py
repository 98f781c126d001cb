"""One folder for each command, with its run, its result, its rules and its page."""
