"""The rules of `profile`. Each is a function from a Run to its findings."""
