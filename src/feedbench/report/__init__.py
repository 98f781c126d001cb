"""What every command's output is made of: the base of results, Finding, Page and its renderers."""
